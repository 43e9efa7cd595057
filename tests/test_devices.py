"""Everything gives the CPU's values on a GPU: on a real one where there is one, else on a simulated one."""

import functools
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytest import approx
from torch.testing import assert_close

import harness
from adapters import EXPLAINERS, Probe
from adapters.baselines import BASELINES, imputers
from adapters.options import defaults, resolve_options
from benchmarks.networks import NETWORKS, classifier_for, images_of
from harness.evaluation.selection import look_up_metric
from harness.metrics import METRICS, Case
from harness.metrics.case import ImageContext, Mosaic
from harness.metrics.metric import MetricCall, one_by_one
from model_zoo import devices
from model_zoo.classifier import Network
from model_zoo.devices import arithmetic, sent
from model_zoo.fast.fusing import fuse
from model_zoo.inspection.traits import lacking
from model_zoo.training.loop import Examples, Training
from model_zoo.training.recipes import Recipe
from tests.harness.test_what_the_model_uses import CHEAP, Rule, scenes
from tests.networks import classifier_of, fresh, images, small_cnn
from tests.simulated_device import CPU, DEVICE, WrongDevice, simulated_device

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FEW = {
    "samples": 6, "runs": 6, "steps": 3, "draws": 2,
    "features_in_step": 64, "pixels": 20, "window": 8, "grid": 4, "repeats": 1, "step": 25, "patch_size": 4,
    "regions_evaluation": 4,
}  # fmt: skip
VOLUME = (12, 16, 20)
ARCHS = ("small", "bcos_resnet18", "test_vit")


@contextmanager
def gpu():
    if torch.cuda.is_available():
        with arithmetic(tf32=False):
            yield torch.device("cuda:0")
    else:
        with simulated_device(has_double=False):
            yield DEVICE


def builtin(registry):
    return [name for name in registry.names() if registry[name].is_builtin]


def few(function):
    return {option: FEW[option] for option in defaults(function) if option in FEW}


@functools.cache
def model_of(arch):
    return (
        classifier_of(small_cnn()) if arch == "small" else fresh(arch, size=VOLUME if arch == "cnn3d" else 32)
    )


def probe_on(device, arch="small", count=2, batch_size=4):
    model = deepcopy(model_of(arch)).to(device)
    return Probe(
        model,
        images(count, model.size, seed=1).to(device),
        torch.tensor([1, 0][:count], device=device),
        seeds=range(count),
        ids=["first", "second"][:count],
        batch_size=batch_size,
        background=lambda count: images(min(count, 4), model.size, seed=2).to(device),
    )


def assert_same_on_the_device(compute):
    expected = compute(CPU)
    with gpu() as device:
        result = compute(device)
        assert result.device == device
        assert_close(result.cpu(), expected, rtol=1e-3, atol=1e-3 * float(expected.abs().max()))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: x.gather(0, torch.tensor([0])),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: x.numpy(),
        lambda x: np.asarray(x),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
        lambda x: x.normal_(generator=torch.Generator()),
    ],
)
def test_the_simulation_refuses_what_cuda_refuses(mistake):
    mistake(torch.ones(3))
    with simulated_device(), pytest.raises(WrongDevice):
        mistake(torch.ones(3, device=DEVICE))


def test_the_simulation_allows_what_cuda_allows_and_counts_the_waits():
    with simulated_device() as waits:
        x = torch.tensor([1.0, 2.0, 3.0], device=DEVICE)[torch.tensor([2, 0])] * torch.tensor(2.0)
        x[1:].copy_(sent(torch.ones(1), DEVICE))
        assert waits.total() == 1  # An ordinary copy to the device waits too.
        assert (x.tolist(), x[0].item(), bool(x[1]), x.cpu().sum(), len(x[x > 1])) == ([6, 1], 6, True, 7, 1)
        assert waits.total() == 6


@pytest.mark.parametrize("name", builtin(EXPLAINERS))
def test_explainer(name, tmp_path):
    for seed, image in enumerate(["first", "second"]):
        np.save(tmp_path / f"{image}.npy", images(1, 16, seed)[0, 0])
    explainer = EXPLAINERS[name]
    options = {"folder": tmp_path} if explainer.from_file else few(explainer.function)
    options |= {"segments": 2} if name == "kernel_shap" else {}
    needs = explainer.needs_with(explainer.resolve(options))
    arch = next(arch for arch in ARCHS if not lacking(model_of(arch), needs))
    assert_same_on_the_device(lambda device: probe_on(device, arch).explain(name, **options))


@pytest.mark.parametrize("name", BASELINES)
def test_baseline(name):
    def hidden(device):
        ((_, imputer),) = imputers(probe_on(device), name)
        mask = images(2)[:, 0].to(device)
        return torch.cat([imputer(mask > 0.5), imputer.blend(mask), imputer.filling])

    assert_same_on_the_device(hidden)


def case_on(device, batch_size=4):
    probe = probe_on(device, count=1, batch_size=batch_size)
    mosaic = Mosaic(images(1, 32)[0].to(device), (True, False, False, True))
    subject = ImageContext(probe, (images(1)[0, 0] > 0.6).to(device), lambda: mosaic, is_pictured=True)
    other = Case(subject, "gradient", {}, probe.explain("gradient")[0])
    return Case(subject, "input_x_gradient", {}, probe.explain("input_x_gradient")[0], other=other)


def scored(case, name, engine="harness", **options):
    metric = METRICS[name]
    function, scorer = (
        (metric.quantus_loop, one_by_one) if engine == "quantus" else (metric.function, metric.scorer)
    )
    options = resolve_options(metric.function, few(metric.function) | options)
    (score,) = scorer([MetricCall(metric, function, options, case)])
    return score


@pytest.mark.parametrize(
    ("name", "engine"),
    [(name, "harness") for name in builtin(METRICS) if METRICS[name].per != "split" and name != "planted"]
    + [(name, "quantus") for name in builtin(METRICS) if METRICS[name].quantus_loop],
)
def test_metric(name, engine):
    expected = scored(case_on(CPU), name, engine)
    with gpu() as device:
        score = scored(case_on(device), name, engine)
    assert score.status == expected.status == "ok"
    assert score.value == approx(expected.value, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    "name", ["rise", "occlusion", "lime", "iba", "fullgrad", "edges", "control_contrast"]
)
def test_explainer_on_a_volume(name):
    options = few(EXPLAINERS[name].function)
    assert_same_on_the_device(lambda device: probe_on(device, "cnn3d", count=1).explain(name, **options))


@pytest.mark.parametrize("name", ["added_faithfulness", "road", "faithfulness_correlation", "selectivity"])
def test_metric_on_a_volume(name):
    def score(device):
        probe = probe_on(device, "cnn3d", count=1)
        return scored(Case(ImageContext(probe), "gradient", {}, probe.explain("gradient")[0]), name)

    expected = score(CPU)
    with gpu() as device:
        assert score(device)[:2] == (approx(expected.value, rel=1e-3, abs=1e-4), "ok")


def test_planted(hasty_twins):
    def value(device):
        model, pixels = classifier_of(small_cnn(), size=24).to(device), images(4, 24).to(device)
        probe = Probe(model, pixels[:1], torch.tensor([1], device=device), background=lambda _: pixels)
        return scored(Case(ImageContext(probe), "gradient", {}, pixels[0, 0]), "planted")

    expected = value(CPU)
    with gpu() as device:
        assert value(device)[:2] == (approx(expected.value, abs=1e-3), "ok")


@pytest.mark.parametrize("name", ["Selectivity", "MaxSensitivity", "RandomLogit", "PointingGame"])
def test_quantus_class(name):
    metric, _ = look_up_metric(f"quantus.{name}", {"nr_samples": 2} if name == "MaxSensitivity" else {}, 16)
    (expected,) = one_by_one([MetricCall(metric, metric.function, {}, case_on(CPU))])
    with gpu() as device:
        (score,) = one_by_one([MetricCall(metric, metric.function, {}, case_on(device))])
    assert (score.status, score.value) == ("ok", pytest.approx(expected.value, rel=1e-3))


def training_on(device, arch, count=4, **settings):
    model = deepcopy(model_of(arch)).to(device)
    pixels, labels = images(count, model.size), np.eye(3, dtype=bool)[np.arange(count) % 3]
    examples = Examples(labels, lambda positions: sent(pixels[positions], device))
    recipe = Recipe(epochs=1, batch_size=4, learning_rate=1e-5, augment=True, class_weights=True, **settings)
    return Training(model, recipe, examples, examples, seed=0)


@pytest.mark.parametrize("arch", ["small", "bcos_resnet18", "cinet"])
def test_training(arch):
    expected = training_on(CPU, arch).run_epoch().loss
    with gpu() as device:
        exact, mixed = (training_on(device, arch, mixed_precision=on) for on in (False, True))
        assert exact.run_epoch().loss == approx(expected, rel=1e-3)
        assert mixed.run_epoch().loss == approx(expected, rel=0.1)
    assert {value.device for value in exact.best.values()} == {CPU}


def test_a_bcos_network_trains_under_torchs_own_autocast():
    exact, mixed = (training_on(CPU, "bcos_resnet18", mixed_precision=on) for on in (False, True))
    assert 0 < abs(mixed.run_epoch().loss / exact.run_epoch().loss - 1) < 0.1


@pytest.mark.parametrize("arch", ["resnet18", "densenet121", "bcos_resnet18"])
def test_fused_network(arch):
    def gradient(device):
        probe = probe_on(device, arch)
        fast, encoded = fuse(probe.model), probe.encoded.requires_grad_()
        return torch.autograd.grad(fast.after_stem(fast.stem(encoded))[:, 0].sum(), encoded)[0]

    assert_same_on_the_device(gradient)


@pytest.mark.parametrize("faster", [torch.channels_last, torch.contiguous_format])
def test_the_memory_format_is_the_one_that_was_measured_to_be_faster(monkeypatch, faster):
    monkeypatch.setattr(devices, "_seconds", lambda model, _: model.encode.memory_format != faster)
    with gpu() as device:
        timed, untimed = (devices.on_device(deepcopy(model_of("resnet18")), device, n) for n in (8, 0))
        assert (timed.encode.memory_format, untimed.encode.memory_format) == (faster, torch.channels_last)
        # The simulation does not follow a change of `.data`.
        assert device == DEVICE or fuse(timed).stem.weight.is_contiguous(memory_format=faster)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("arch", [*NETWORKS, "inception_v3"])
def test_a_full_size_network_gives_the_cpus_maps_and_verdict_scores(arch):
    def evaluation(device):
        model, pictures = classifier_for(arch, device, size), images_of(1, size)
        explainers = ["input_x_gradient", "gradcam", "bcos", {"integrated_gradients": {"steps": 4}}]
        return harness.evaluate(model, pictures, [0], explainers=explainers, cohort={"select": "all"}).scores

    size = tuple(side // 2 for side in NETWORKS.get(arch, (224, 224))) if "vit" not in arch else (224, 224)
    assert_frame_equal(evaluation(torch.device("cuda:0")), evaluation(CPU), rtol=0, atol=0.02)


LOOPS = {
    "logits_of": lambda case, n: case.probe.logits_of(n, lambda rows: case.image * rows.view(-1, 1, 1, 1)),
    "integrated_gradients": lambda case, n: case.probe.explain("integrated_gradients", steps=n),
    "smoothgrad": lambda case, n: case.probe.explain("smoothgrad", samples=n),
    "occlusion": lambda case, n: case.probe.explain("occlusion", window=16 - n),
    "training": lambda _, n: training_on(DEVICE, "small", n).run_epoch(),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_more_batches_do_not_make_the_host_wait_more(loop):
    def waits_for(count):
        with simulated_device() as waits:
            LOOPS[loop](case_on(DEVICE), count)
        return waits

    assert waits_for(12) == waits_for(4)


MOST_WAITS, MOST_CALLS = 20, 3
MORE = {
    "randomisation": (40, 6), "mprt": (40, 6), "efficient_mprt": (35, 3), "smooth_mprt": (45, 11),
    "monotonicity_correlation": (20, 7), "road": (25, 3),
}  # fmt: skip
"""Each random model and each draw of a baseline is a call, and the linear imputer asks if it is done."""


@pytest.mark.parametrize(
    "name", [n for n in builtin(METRICS) if METRICS[n].per != "split" and n != "planted"]
)
def test_a_metric_fills_its_batches_and_waits_no_more_for_small_ones(name, monkeypatch):
    calls, forward = [], Network.forward
    monkeypatch.setattr(Network, "forward", lambda self, x: calls.append(len(x)) or forward(self, x))

    def waits_with(batch_size):
        with simulated_device() as waits:
            case = case_on(DEVICE, batch_size)
            waits.clear()
            calls.clear()
            assert scored(case, name).status == "ok"
        return waits.total()

    most_waits, most_calls = MORE.get(name, (MOST_WAITS, MOST_CALLS))
    assert waits_with(2) == waits_with(64) <= most_waits
    assert len(calls) <= most_calls


@pytest.mark.parametrize("name", ["max_sensitivity", "relative_representation_stability", "continuity"])
def test_one_noisy_map_with_nan_still_fails_the_score(name, monkeypatch):
    case, explain = case_on(CPU), Probe.explain
    monkeypatch.setattr(
        Probe, "explain", lambda *given: explain(*given).index_fill(0, torch.tensor(0), np.nan)
    )
    assert "NaN or infinity" in scored(case, name).status


def test_a_patch_is_found_and_pasted_on_the_device():
    images, labels, _ = scenes(count=12, dotted=1)
    expected = harness.evaluate(Rule(), images, labels, **CHEAP).pasted
    with gpu() as device:
        found = harness.evaluate(Rule(), images, labels, device=str(device), **CHEAP).pasted
    assert len(found) == 12
    assert_frame_equal(found, expected)


def test_a_whole_run(project):
    settings = {
        "dataset.images": 60,
        "training.epochs": 1,
        "cohort": {"select": "all", "limit": 2},
        "controls": False,
        "explainers": ["gradient", "gradcam"],
        "metrics.agreement": {},
        "metrics.randomisation": {"repeats": 1},
        "metrics.roar": {"percents": [40], "explainers": ["gradient"]},
    }
    expected = project.run(settings, device="cpu")
    with gpu() as device:
        run = project.run(settings, device=str(device), out=project.folder / "device")
    assert run.info["hardware"]["device"] != "cpu"
    assert {"roar", "randomisation", "focus"} <= set(run.scores.query("status == 'ok'")["metric"])
    assert len(run.pairs)
    for table in ("scores", "pairs", "occluded"):
        assert_frame_equal(getattr(run, table), getattr(expected, table), rtol=1e-2, atol=1e-3)
