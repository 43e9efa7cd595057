"""`method: quantus.Name` and `engine: quantus`."""

import json

import pytest

from harness.metrics import METRICS
from harness.study.choosing import _needs_quantus_loop


def test_a_run_scores_with_a_quantus_class_and_says_which_values_compare(project):
    metrics = {
        "bare": {"method": "quantus.PixelFlipping", "features_in_step": 256},
        "quantus.MaxSensitivity": {"nr_samples": 2},
        "sparseness": {"engine": "quantus"},
        "pixel_flipping": {"features_in_step": 256},
    }
    project.run({"metrics": metrics})
    described = json.loads((project.out / "run.json").read_text())["metrics"]
    assert (
        described["bare"]["options"].items() >= {"features_in_step": 256, "perturb_baseline": "black"}.items()
    )
    assert (described["bare"]["across_models"], described["bare"]["quantus_values"]) == ("gain", "computed")
    methods = " ".join((project.out / "methods.tex").read_text().replace("\\", "").split())
    assert "itself computed bare and MaxSensitivity" in methods
    assert "defines Sparseness, Complexity and Focus as we do" in methods
    assert "and Pixel flipping, which we redefined" in methods
    assert "error" not in (project.out / "scores.csv").read_text()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"irof": {"engine": "quantus"}}, "irof.engine: Quantus does not compute our irof."),
        ({"irof": {"engine": "quantus"}}, "or write `method: quantus.IROF`"),
        ({"road": {"engine": "quantus"}}, "Remove `engine`."),
        ({"a": {"method": "quantus.AUC", "model": []}}, 'a.model: unknown option. Did you mean "models"'),
    ],
)
def test_refusals_name_the_place(project, metric, message):
    assert message in project.refusal({"metrics": metric})


def test_the_engine_is_accepted_only_where_quantus_computes_the_value():
    accepted = set()
    for metric in METRICS.loaded():
        try:
            _needs_quantus_loop(metric)
        except ValueError:
            continue
        accepted.add(metric.name)
    assert accepted == {
        "selectivity", "faithfulness_correlation", "max_sensitivity", "relative_representation_stability",
        "sparseness", "complexity", "effective_complexity", "focus", "attribution_localisation",
        "relevance_mass_accuracy",
    }  # fmt: skip
