"""Every metric of the registry, on colour images, through a whole run."""

import shutil

from pytest import approx

from adapters.options import defaults
from harness.metrics import METRICS

FEW = {"samples": 4, "runs": 8, "steps": 6, "features_in_step": 100}
KEYS = ["metric", "explainer", "image"]


def test_an_image_scores_the_same_alone_and_in_a_batch(finished):
    metrics = {
        name: {option: FEW[option] for option in FEW if option in defaults(METRICS[name].function)}
        for name in METRICS.names()
        if METRICS[name].is_builtin and METRICS[name].per == "image" and name != "planted"
    }
    settings = {"metrics": metrics, "controls": False, "explainers": ["input_x_gradient", "gradcam"]}
    weights = shutil.copy(finished.out / "models" / "cnn.safetensors", finished.folder)
    settings["models"] = {"cnn": {"init": False, "weights": weights}}
    alone, together = (
        finished.run(settings, batch_size=size, out=finished.folder / str(size)).scores.set_index(KEYS)
        for size in (1, 3)
    )
    assert set(alone.query("status == 'ok'").index.unique("metric")) == set(metrics)
    assert not alone["status"].str.startswith("error").any()
    assert alone["status"].to_dict() == together["status"].to_dict()
    assert alone["value"].dropna().to_dict() == approx(
        together["value"].dropna().to_dict(), rel=1e-3, abs=1e-4
    )
