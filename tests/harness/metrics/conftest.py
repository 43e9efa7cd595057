import pytest
import torch

from adapters import Probe
from adapters.options import resolve_options
from harness.metrics import METRICS, Case
from harness.metrics.case import ImageContext
from harness.metrics.metric import MetricCall, one_by_one
from tests.networks import classifier_of, images, small_cnn


@pytest.fixture
def make_case():
    def make_case(explainer="input_x_gradient", *, model=None, map_=None, size=16, batch_size=5, **subject):
        model = model or classifier_of(small_cnn())
        probe = Probe(model, images(1, size, seed=3), torch.tensor([1]), seeds=[11], batch_size=batch_size)
        return Case(
            ImageContext(probe, **subject),
            explainer,
            {},
            probe.explain(explainer)[0] if map_ is None else map_,
        )

    return make_case


@pytest.fixture
def score():
    def score(name, case, *, engine="harness", **options):
        metric = METRICS[name]
        function, scorer = (
            (metric.quantus_loop, one_by_one) if engine == "quantus" else (metric.function, metric.scorer)
        )
        (result,) = scorer([MetricCall(metric, function, resolve_options(metric.function, options), case)])
        return result

    return score
