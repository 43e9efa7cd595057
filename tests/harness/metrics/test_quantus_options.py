"""What a suite may write for Quantus's metrics, and what it then costs."""

import inspect
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import quantus
import torch

from adapters.options import defaults
from harness.metrics import METRICS
from harness.metrics.metric import OPTION_NAMES, MetricCall
from model_zoo.classifier import Network

CLASSES = {
    re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower(): value
    for name, value in vars(quantus).items()
    if inspect.isclass(value) and issubclass(value, quantus.Metric) and hasattr(value, "score_direction")
}
OWN_NAMES = {
    "selectivity", "faithfulness_correlation", "max_sensitivity", "relative_representation_stability", "road",
}  # fmt: skip
SAME_NAMES = sorted(set(CLASSES) & set(METRICS.names()) - OWN_NAMES)
OUR_OPTIONS = {
    "infidelity": {"rescale"},
    "sensitivity_n": {"runs"},
    "relative_input_stability": {"noise", "floor"},
    "relative_output_stability": {"noise", "floor"},
}


def test_every_metric_of_quantus_is_offered_or_refused_with_a_reason():
    assert len(CLASSES) >= 36
    assert set(CLASSES) - set(METRICS.names()) - OWN_NAMES == set(METRICS.refused)
    credited = {metric.name for metric in METRICS.loaded() if metric.quantus_values != "absent"}
    assert credited == set(CLASSES) - set(METRICS.refused)


@pytest.mark.parametrize("name", SAME_NAMES)
def test_options_family_and_direction_are_those_of_quantus(name):
    metric, theirs = METRICS[name], CLASSES[name]
    renamed = OPTION_NAMES | {"perturb_baseline": "baseline", "abs": "abs"}
    known = {renamed.get(key, key) for key in inspect.signature(theirs).parameters}
    assert set(defaults(metric.function)) - known == OUR_OPTIONS.get(name, set())
    assert metric.family == theirs.evaluation_category.value
    assert (metric.better == theirs.score_direction.value) == (name != "region_perturbation")


@pytest.mark.parametrize("size", [32, 64, 224, 448])
def test_defaults_suit_every_usual_size(size):
    for metric in (METRICS[name] for name in SAME_NAMES):
        if metric.check:
            metric.check(defaults(metric.function), (size, size))
        if metric.workload:
            assert sum(metric.workload(defaults(metric.function), (size, size))) <= 1000, metric.name


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"pixel_flipping": {"features_in_steps": 4}}, 'Did you mean "features_in_step"'),
        ({"pixel_flipping": {"perturb_baseline": "black"}}, 'Did you mean "baseline"'),
        ({"pixel_flipping": {"features_in_step": 0}}, "greater than 0"),
        ({"monotonicity": {"features_in_step": 512}}, "must make 3 steps"),
        ({"irof": {"segmentation_method": "quickshift"}}, "'slic' or 'felzenszwalb'"),
        ({"top_k_intersection": {"k": 1024}}, "only 1024 pixels"),
        ({"sensitivity_n": {"features_in_step": 900}}, "n_max_percentage"),
        ({"infidelity": {"patch_size": [4, 32]}}, "several patches"),
        ({"region_perturbation": {"patch_size": 32}}, "several patches"),
        ({"continuity": {"steps": 66}}, "at most 65"),
        ({"input_invariance": {"input_shift": 0}}, "without a shift"),
        ({"avg_sensitivity": {"lower_bound": 0.1}}, 'lower_bound: this option is named "noise"'),
        ({"smooth_mprt": {"nr_samples": 3}}, 'nr_samples: this option is named "samples"'),
        ({"sufficiency": {}}, "changes with the cohort"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(project, metric, message):
    refusal = project.refusal({"metrics": metric})
    assert f"metrics.{next(iter(metric))}" in refusal
    assert message in refusal
    assert not project.out.exists()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pixel_flipping", {"baseline": ["black", "blur"]}),
        ("region_perturbation", {"patch_size": 2, "regions_evaluation": 30}),
        ("faithfulness_estimate", {}),
        ("monotonicity_correlation", {"samples": 2}),
        ("sensitivity_n", {"runs": 4}),
        ("infidelity", {"patch_size": [3]}),
        ("non_sensitivity", {}),
    ],
)
def test_passes_are_batched_shared_and_as_many_as_declared(make_case, score, monkeypatch, name, options):
    first, sizes, forward = make_case(batch_size=5), [], Network.forward
    second = replace(first, _map=first.probe.explain("random")[0])
    monkeypatch.setattr(Network, "forward", lambda self, x: sizes.append(len(x)) or forward(self, x))
    assert {score(name, case, **options).status for case in (first, second)} == {"ok"}
    work = METRICS[name].workload(defaults(METRICS[name].function) | options, (16, 16))
    # The untouched image is passed once for all, and not declared.
    assert sum(sizes) == pytest.approx(work.forward_once + 2 * work.forward_each, abs=1)
    assert max(sizes) == 5
    assert torch.tensor(sizes).double().mean() > 3.5


def test_importing_the_metrics_does_not_import_quantus():
    code = "import sys, harness.metrics; sys.exit('quantus' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", ["avg_sensitivity", "local_lipschitz_estimate"])
def test_explainers_share_noisy_copies_and_keep_their_own_values(make_case, score, passes, name):
    metric, first = METRICS[name], make_case()
    asked = [(first, 3), (replace(first, explainer="gradient", _map=first.probe.explain("gradient")[0]), 8)]
    alone = [score(name, case, samples=count).value for case, count in asked]
    passes.clear()
    jobs = [
        MetricCall(metric, metric.function, defaults(metric.function) | {"samples": n}, c) for c, n in asked
    ]
    assert [result.value for result in metric.scorer(jobs)] == pytest.approx(alone, rel=1e-4)
    assert passes == {"gradient": 8}
