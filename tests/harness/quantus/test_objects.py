"""A Quantus object gives here what it gives in its user's own script."""

import gc
import logging
import pickle
import weakref
from copy import deepcopy

import numpy as np
import pytest
import quantus
import torch
from pytest import approx
from quantus.helpers.enums import ScoreDirection
from torch import nn

from adapters import Probe
from harness.evaluation.selection import look_up_metric
from harness.metrics import Case
from harness.metrics.case import ImageContext
from harness.metrics.metric import MetricCall
from harness.quantus.corrections import REFUSED
from harness.quantus.objects import from_quantus
from model_zoo import Classifier
from model_zoo.inspection.trial import try_out
from model_zoo.seeding import seeded_globally
from tests.harness.metrics.bare import captum_map
from tests.networks import classifier_of, fresh, images, linear, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore")
SIZE, MEAN, STD = 16, 0.4, 0.25
MASK = torch.arange(SIZE**2).view(SIZE, SIZE) % SIZE < 6
CLASSES = [cls for family in quantus.AVAILABLE_METRICS.values() for cls in family.values()]
FEW = {
    "features_in_step": 64, "nr_samples": 3, "nr_runs": 8, "subset_size": 30, "patch_size": 4, "k": 20,
    "nr_steps": 4, "n_perturb_samples": 1, "num_classes": 3,
}  # fmt: skip


def case_of(model=None, explainer="input_x_gradient", *, size=SIZE, seed=11, map_=None):
    model = model or classifier_of(small_cnn(), mean=MEAN, std=STD)
    probe = Probe(model, images(1, size, seed=3), torch.tensor([1]), seeds=[seed])
    map_ = probe.explain(explainer)[0] if map_ is None else map_
    return Case(ImageContext(probe, MASK if size == SIZE else None), explainer, {}, map_)


def scored(metric, case):
    entry = from_quantus(metric) if isinstance(metric, quantus.Metric) else metric
    (score,) = entry.scorer([MetricCall(entry, entry.function, {}, case)])
    return score


def script(metric, case, *, network=None, **call):
    """Quantus alone, with the bare network, the normalised image and Captum's map."""
    network = network or deepcopy(case.model.network.body)
    x, y = ((case.image[None] - MEAN) / STD).numpy(), np.array([1])
    call = {"a_batch": captum_map(network, x, y), "s_batch": MASK[None, None].numpy()} | call
    with seeded_globally(case.seed(from_quantus(metric).name)):
        return metric(model=network, x_batch=x, y_batch=y, explain_func=captum_map, device="cpu", **call)


@pytest.mark.parametrize("cls", [cls for cls in CLASSES if cls.__name__ not in REFUSED])
def test_every_class_gives_the_number_of_a_direct_call(cls, monkeypatch):
    parameters = cls.__init__.__code__.co_varnames
    options = {key: value for key, value in FEW.items() if key in parameters}
    if cls is quantus.NonSensitivity:
        options = {"eps": 1e-3}
    if cls.__name__.startswith("Relative"):
        options["return_nan_when_prediction_changes"] = False
    case = case_of()
    entry, _ = look_up_metric(f"quantus.{cls.__name__}", options, SIZE)
    ours = scored(entry, case)

    # What a user must patch before the script runs.
    monkeypatch.setattr(np, "trapz", np.trapezoid, raising=False)
    monkeypatch.setattr(quantus, "explain", captum_map)
    if cls is quantus.IROF:
        options["perturb_func"] = lambda arr, mask, **_: np.where(mask, arr.mean(), arr)
    if cls in (quantus.MPRT, quantus.SmoothMPRT):
        options["return_average_correlation"] = True
    metric = cls(**options)
    (expected,) = script(metric, case)
    if hasattr(cls, "get_auc_score"):
        assert ours.curves[0].y == approx(list(expected), abs=1e-6)
        expected = metric.get_auc_score
    assert (ours.status, ours.value) == ("ok", approx(float(expected), rel=1e-4))
    assert entry.family == cls.evaluation_category.value
    assert (entry.better == cls.score_direction.value) == (cls is not quantus.RegionPerturbation)


@pytest.mark.parametrize("name", REFUSED)
def test_a_class_without_a_value_for_one_image_is_refused(name):
    with pytest.raises(ValueError, match=rf"quantus.{name} is not offered: .* Use \w+"):
        from_quantus(getattr(quantus, name)())


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("quantus.PixelFliping", {}, 'Did you mean "quantus.PixelFlipping"'),
        ("quantus.PixelFlipping", {"features_in_steps": 4}, 'Did you mean "features_in_step"'),
        ("quantus.PixelFlipping", {"features_in_step": 100}, "modulo"),
        ("quantus.PixelFlipping", {"perturb_baseline": "blak"}, "black"),
        ("quantus.PixelFlipping", {"abs": "perhaps"}, "boolean"),
        ("quantus.RegionPerturbation", {"order": "most_first"}, "morf"),
        ("quantus.MaxSensitivity", {"similarity_func": "diference"}, 'Did you mean "difference"'),
        ("quantus.MaxSensitivity", {"nr_samples": 0}, "fails with these options"),
        ("quantus.TopKIntersection", {}, "smaller than input size"),
        ("quantus.AttributionLocalisation", {"weighted": True}, "inf"),
        ("quantus.Continuity", {"return_nan_when_prediction_changes": True}, "np.NaN"),
        ("quantus.NonSensitivity", {"features_in_step": 4}, "unless it is 1"),
        (quantus.Sparseness, {}, "is a class"),
        (quantus.Sparseness(), {"abs": False}, "unknown option"),
        (len, {}, "a name or a Quantus metric object"),
    ],
)
def test_bad_options_are_refused_before_any_work(method, options, message):
    with pytest.raises(ValueError, match=message):
        look_up_metric(method, options, SIZE)


def test_curves_are_reduced_as_the_object_asks():
    case = case_of()
    area = scored(quantus.PixelFlipping(features_in_step=64), case).value
    assert scored(
        quantus.PixelFlipping(features_in_step=64, return_auc_per_sample=True), case
    ).value == approx(area)
    averaging = quantus.PixelFlipping(features_in_step=64, return_aggregate=True)
    assert scored(averaging, case).value == approx(script(averaging, case)[0])


@pytest.mark.parametrize("logits", [1, 3])
def test_a_sigmoid_model_keeps_its_link(logits):
    classes = ("a", "b", "c")[: max(2, logits)]
    model = classifier_of(small_cnn(logits), classes=classes, link="sigmoid", mean=MEAN, std=STD)
    case, body = case_of(model), model.network.body
    both = nn.Sequential(body, nn.Sigmoid(), nn.ReplicationPad1d((int(logits == 1), 0))).eval()
    metric = quantus.Selectivity(patch_size=4)
    (curve,) = script(metric, case, network=both, softmax=False, a_batch=case.map[None, None].numpy())
    assert scored(metric, case).curves[0].y == approx(list(curve), abs=1e-6)


def test_the_six_channels_of_a_bcos_network_are_explained_as_quantus_perturbs_them():
    case = case_of(fresh("bcos_resnet18", size=32).requires_grad_(False), size=32)
    metric, x = quantus.MaxSensitivity(nr_samples=2), case.probe.encoded.numpy()
    with seeded_globally(case.seed("quantus.MaxSensitivity")):
        (expected,) = metric(case.model.network, x, np.array([1]), explain_func=captum_map)
    assert scored(metric, case).value == approx(expected, rel=1e-3)


@pytest.mark.parametrize("explainer", ["gradcam", "integrated_gradients", "lrp", "smoothgrad", "edges"])
def test_the_explainer_meets_the_randomised_model(explainer):
    case = case_of(explainer=explainer)
    (curve,) = scored(quantus.MPRT(skip_layers=True, seed=1), case).curves
    assert curve.y[0] == approx(1, abs=1e-3)
    assert (curve.y[1] > 0.999) == (explainer == "edges")


def test_randomness_depends_on_the_image_alone():
    metric, state = quantus.FaithfulnessCorrelation(nr_runs=5, subset_size=9), np.random.get_state()[1].copy()
    first, other, again = (scored(metric, case_of(seed=seed)).value for seed in (1, 2, 1))
    assert first == again != other
    assert (np.random.get_state()[1] == state).all()


@pytest.mark.parametrize("cls", [quantus.Sparseness, quantus.PointingGame, quantus.AUC])
def test_maps_and_masks_are_scored_without_a_model(cls):
    case = case_of()
    assert not from_quantus(cls()).needs_model
    alone = scored(cls(), Case(ImageContext(mask=MASK), "mine", {}, case.map))
    assert alone.value == approx(float(script(cls(), case)[0]))


@pytest.mark.parametrize(
    ("map_", "status"),
    [(0 * MASK, "zero_map"), (1 + 0 * MASK, "constant_map"), (-1 - 1 * MASK, "no_positive_attribution")],
)
def test_a_map_that_quantus_refuses_has_a_status(map_, status):
    assert scored(quantus.Sparseness(), case_of(map_=map_.float())).status == status


class Drop(quantus.Metric):
    """A user's metric with Quantus's bare base class. It leaves a hook and changes the weights."""

    score_direction = ScoreDirection.HIGHER

    def __init__(self, factor=1.0):
        super().__init__(False, False, None, None, False, np.mean, None, True, False)
        self.factor = factor

    def evaluate_batch(self, model, x_batch, y_batch, s_batch, **_):
        drop = model.predict(x_batch) - model.predict(x_batch * ~s_batch)
        model.get_model().register_forward_hook(lambda *_: 1 / 0)
        next(model.get_model().parameters()).data.zero_()
        return self.factor * drop[np.arange(len(drop)), y_batch]


def test_a_subclass_is_scored_and_neither_it_nor_the_model_is_changed():
    case, metric = case_of(), Drop(2)
    x, before = case.probe.encoded, deepcopy(vars(metric))
    logits = case.model.network(x)
    expected = 2 * (logits - case.model.network(x * ~MASK))[0, 1]
    assert scored(metric, case).value == approx(float(expected), rel=1e-5)
    assert vars(metric) == before
    assert torch.equal(case.model.network(x), logits)
    entry = from_quantus(metric)
    assert (entry.name, entry.family, entry.across_models) == ("Drop", "Other", "never")
    assert entry.bound_options["factor"] == 2


def test_a_subclass_goes_through_its_own_call():
    class Doubled(quantus.Sparseness):
        def __call__(self, model, x_batch, y_batch, a_batch):
            return [2 * value for value in super().__call__(model, x_batch, y_batch, a_batch)]

    assert scored(Doubled(), case_of()).value == approx(2 * scored(quantus.Sparseness(), case_of()).value)


def test_the_programs_logging_is_left_alone(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    assert scored(quantus.Selectivity(), case_of()).status == "ok"
    assert logging.root.handlers == []


def test_quantus_keeps_no_network_alive():
    case = case_of()
    assert scored(quantus.EfficientMPRT(), case).status == "ok"
    network = weakref.ref(case.model.network.body)
    del case
    gc.collect()
    assert network() is None


def test_the_version_follows_code_and_parameters_but_not_use():
    def version(source="1", helper="2", weights=(1, 2), **options):
        names = {"quantus": quantus, "__name__": "__main__", "WEIGHTS": np.array(weights)}
        exec(
            f"def helper(): return {helper} * WEIGHTS\n"
            "class Mine(quantus.PixelFlipping):\n"
            f"    def evaluate_batch(self, **_): return [{source} * helper()]",
            names,
        )
        return from_quantus(names["Mine"](**options)).version

    changes = [
        {}, {"source": "3"}, {"helper": "3"}, {"weights": (1, 3)}, {"abs": True},
        {"perturb_baseline": "mean"}, {"perturb_func": lambda arr: 0}, {"perturb_func": lambda arr: 1},
    ]  # fmt: skip
    assert len({version(**change) for change in changes}) == len(changes)
    assert version() == version()
    metric = quantus.MPRT()
    entry = from_quantus(metric)
    script(metric, case_of())
    assert from_quantus(metric).version == entry.version == pickle.loads(pickle.dumps(entry)).version


@pytest.mark.parametrize(
    "metric",
    [
        quantus.RegionPerturbation(patch_size=2, regions_evaluation=20, perturb_baseline=0.0),
        quantus.RegionPerturbation(patch_size=2, regions_evaluation=20, perturb_baseline=0.0, order="lerf"),
        quantus.Selectivity(patch_size=2, perturb_baseline=0.0),
        quantus.PixelFlipping(features_in_step=16, perturb_baseline=0.0),
    ],
)
def test_the_exact_map_beats_a_random_one_in_the_stated_direction(metric):
    model = classifier_of(linear(), mean=MEAN, std=STD)
    exact, random = (scored(metric, case_of(model, name)).value for name in ("input_x_gradient", "random"))
    assert (exact > random) == (from_quantus(metric).better == "higher")


def test_a_first_layer_without_a_bias_has_a_status():
    case = case_of(classifier_of(linear()))
    assert scored(quantus.InputInvariance(), case).status == "no_bias_to_shift"


def test_a_grey_network_gets_its_one_channel():
    network = small_cnn()
    network[0] = nn.Conv2d(1, 8, 3, padding=1)
    card = classifier_of(small_cnn()).card.model_copy(update={"mean": (MEAN,), "std": (STD,)})
    model = Classifier(network, card).eval()
    try_out(model.requires_grad_(False), images(2))
    case, metric = case_of(model), quantus.AvgSensitivity(nr_samples=3)
    with seeded_globally(case.seed("quantus.AvgSensitivity")):
        (expected,) = metric(network, case.probe.encoded.numpy(), np.array([1]), explain_func=captum_map)
    assert scored(metric, case).value == approx(expected, rel=1e-4)
