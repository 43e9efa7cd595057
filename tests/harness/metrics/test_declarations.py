"""What a metric declares about itself is true."""

import pytest
import torch

from adapters.options import defaults
from harness.metrics import METRICS, Case, Metric
from harness.metrics.case import ImageContext
from harness.metrics.metric import MetricCall, one_by_one

WITHOUT_MODEL = [metric.name for metric in METRICS.loaded() if not metric.needs_model]


def plug_in(function, **fields):
    return Metric(
        name="mine",
        function=function,
        title="",
        family="Own",
        better="higher",
        summarised_by="mean",
        **fields,
    )


@pytest.mark.parametrize("name", WITHOUT_MODEL)
def test_a_metric_that_needs_no_model_gives_the_same_value_without_one(make_case, score, name):
    mask = torch.arange(256).view(16, 16) < 100
    map_, other = torch.rand(2, 16, 16, generator=torch.Generator().manual_seed(0)).round(decimals=1)
    with_model = make_case(mask=mask).context
    first, second = (
        score(name, Case(context, "a", {}, map_, other=Case(context, "b", {}, other)))
        for context in (with_model, ImageContext(mask=mask, seed=with_model.probe.seeds[0]))
    )
    assert first.status == "ok"
    assert first.record == second.record


def test_the_metrics_without_a_model_are_those_of_maps_and_masks():
    families = ("Localisation", "Complexity", "Agreement")
    assert set(WITHOUT_MODEL) == {m.name for m in METRICS.loaded() if m.family in families} - {"focus"}


def test_a_plug_in_without_a_model_is_seeded_by_its_image_and_shares_work():
    def values(function, seed):
        metric, case = plug_in(function), Case(ImageContext(seed=seed), "a", {}, torch.ones(4, 4))
        return [
            score.value for score in one_by_one([MetricCall(metric, function, defaults(function), case)] * 2)
        ]

    def draw(case):
        return torch.rand(())

    assert values(draw, 1) == values(draw, 1) != values(draw, 2)
    counter = iter(range(9))
    assert values(lambda case: case.shared("count", lambda: next(counter)), 1) == [0, 0]


def test_a_plug_in_is_not_compared_across_models_unless_it_says_so():
    assert plug_in(plug_in).across_models == "never"
    with pytest.raises(ValueError, match="gain"):
        plug_in(plug_in, across_models="gains")
