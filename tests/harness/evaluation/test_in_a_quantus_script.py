import numpy as np
import pytest
import quantus

import harness
from tests.harness.evaluation.conftest import MEAN, STD

QUIET = {"disable_warnings": True}


@pytest.fixture
def batch(network, normalised, labels):
    return {"model": network, "x_batch": normalised.numpy(), "y_batch": labels.numpy()}


@pytest.mark.parametrize(
    "make",
    [
        lambda: quantus.MaxSensitivity(nr_samples=2, **QUIET),
        lambda: quantus.MPRT(return_last_correlation=True, **QUIET),
    ],
)
def test_our_explainer_gives_the_scores_of_quantuss_own(make, batch):
    def theirs(model, inputs, targets, **_):
        return quantus.explain(model, inputs, targets, method="InputXGradient", normalise=False, abs=False)

    def scores(explain_func):
        np.random.seed(0)
        return make()(**batch, explain_func=explain_func, device="cpu")

    ours = harness.quantus.explain_func("input_x_gradient", mean=MEAN, std=STD)
    assert scores(ours) == pytest.approx(scores(theirs), abs=1e-3)


def test_our_metrics_go_through_quantus_evaluate(batch, network, pictures, labels, masks):
    options = {"selectivity": {"patch_size": 8}, "max_sensitivity": {"samples": 2}, "pointing_game": {}}
    metrics = {
        name: harness.quantus.metric(name, mean=MEAN, std=STD, **given) for name, given in options.items()
    }
    found = quantus.evaluate(
        metrics=metrics,
        xai_methods={"ours": harness.quantus.explain_func("gradient", mean=MEAN, std=STD)},
        s_batch=masks[:, None].numpy(),
        explain_func_kwargs={},
        call_kwargs={"0": {"device": "cpu"}},
        **batch,
    )["ours"]
    given = {
        "model": harness.classifier(network, MEAN, STD),
        "images": pictures,
        "targets": labels,
        "masks": masks,
    }
    for name, metric in metrics.items():
        assert isinstance(metric, quantus.Metric)
        expected = harness.score(name, explainer="gradient", **given, **options[name])["value"]
        assert found[name] == pytest.approx(expected.tolist(), abs=1e-4, nan_ok=True)


def test_quantuss_explainer_goes_into_our_metric(batch):
    metric = harness.quantus.metric("max_sensitivity", mean=MEAN, std=STD, samples=2)
    keywords = {"method": "InputXGradient", "normalise": False, "abs": False}
    ours = metric(**batch, explain_func=harness.quantus.explain_func("input_x_gradient"))
    assert metric(**batch, explain_func=quantus.explain, explain_func_kwargs=keywords) == pytest.approx(
        ours, abs=1e-4
    )
    assert metric.statuses == ["ok"] * 6


def test_normalised_images_without_their_mean_are_refused(batch):
    with pytest.raises(harness.Refusal, match=r"not within \[0, 1\]"):
        harness.quantus.metric("deletion")(**batch, a_batch=batch["x_batch"])
