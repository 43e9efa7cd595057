"""Each metric on one image's I×G map: beside its bare model passes, or beside Quantus if it needs none."""

from copy import deepcopy
from functools import partial
from itertools import product

import numpy as np
import pytest
import quantus
import torch
from pytorch_grad_cam.metrics.road import ROADMostRelevantFirst
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from scipy.stats import spearmanr

from adapters import Probe
from adapters.options import resolve_options
from benchmarks.setting import bare_passes, setting_of
from harness.data.loaders.phantoms import phantom
from harness.evaluation.samples import tiled
from harness.metrics import METRICS, Case
from harness.metrics.case import ImageContext, Mosaic
from harness.metrics.metric import MetricCall
from tests.conftest import Project

SAMPLES = 16
RETRAINED_ON = 60
BY_QUANTUS = {
    "sparseness": "Sparseness", "complexity": "Complexity", "effective_complexity": "EffectiveComplexity",
    "attribution_localisation": "AttributionLocalisation", "pointing_game": "PointingGame", "auc": "AUC",
    "top_k_intersection": "TopKIntersection", "relevance_mass_accuracy": "RelevanceMassAccuracy",
    "relevance_rank_accuracy": "RelevanceRankAccuracy", "iou": "RelevanceRankAccuracy",
}  # fmt: skip


def options_of(metric, size):
    """Some 50 passes each."""
    step, patch = size**2 // 48, size // 7
    brief = {
        "samples": SAMPLES, "runs": 48, "steps": 48, "regions_evaluation": 48,
        "features_in_step": step, "patch_size": patch, "repeats": 1,
    }  # fmt: skip
    own = {
        "sensitivity_n": {"features_in_step": size**2 // 5, "runs": 12},
        "monotonicity_correlation": {"samples": 2},
        "infidelity": {"samples": 3, "patch_size": None},
        "smooth_mprt": {"samples": 24, "skip_layers": True},
        "continuity": {"steps": SAMPLES},
        "deletion": {"patch_size": 1},
        "insertion": {"patch_size": 1},
    }
    defaults = resolve_options(metric.function, {})
    return defaults | {
        key: value for key, value in (brief | own.get(metric.name, {})).items() if key in defaults
    }


def probe_of(setting):
    return Probe(setting.ours, setting.images[:1], torch.tensor([0]), background=lambda n: setting.others[:n])


def mask_of(setting):
    return torch.tensor(phantom(0, 0, setting.size)[1])


def images_of(metric, setting):
    """Each randomised model is another network, so only several images fill its batch."""
    samples = options_of(metric, setting.size).get("samples", 1)
    return max(1, min(setting.batch, 48) // samples) if metric.across_images else 1


def scorer(name, setting):
    metric, mask = METRICS[name], mask_of(setting)
    options, images = options_of(metric, setting.size), images_of(metric, setting)
    maps = {
        explainer: probe_of(setting).explain(explainer)[0] for explainer in ("input_x_gradient", "gradient")
    }

    def job():
        mosaic = partial(Mosaic, tiled(setting.others[:4]), (True, False) * 2)
        subject = ImageContext(probe_of(setting), mask, mosaic)
        other = Case(subject, "gradient", {}, maps["gradient"])
        case = Case(subject, "input_x_gradient", {}, maps["input_x_gradient"], other=other)
        return MetricCall(metric, metric.function, options, case)

    def score():
        assert {result.status for result in metric.scorer([job() for _ in range(images)])} == {"ok"}

    return score


def with_passes():
    metrics = (METRICS[name] for name in METRICS.names() if name not in {*BY_QUANTUS, "road", "planted"})
    return [metric.name for metric in metrics if metric.per == "image"]


@pytest.mark.parametrize("name", with_passes())
def test_metric(race, scale, name):
    setting, metric = setting_of(scale), METRICS[name]
    work = metric.workload(options_of(metric, setting.size), (setting.size,) * 2)

    def passes():
        bare_passes(setting, work.forward_once + work.forward_each)
        bare_passes(
            setting,
            images_of(metric, setting) * work.maps_with(len(setting.ours.layers.blocks)),
            backward=True,
        )

    race(f"`{name}` (bare passes)", ours=scorer(name, setting), peer=passes, rounds=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", BY_QUANTUS)
def test_metric_without_passes(race, scale, name):
    setting = setting_of(scale)
    arrays = {
        "x_batch": setting.images[:1].numpy(),
        "a_batch": probe_of(setting).explain("input_x_gradient")[None].numpy(),
        "s_batch": mask_of(setting)[None, None].float().numpy(),
    }

    def peer():
        return getattr(quantus, BY_QUANTUS[name])(disable_warnings=True)(None, y_batch=np.zeros(1), **arrays)

    race(f"`{name}` (Quantus)", ours=scorer(name, setting), peer=peer, rounds=9)


def test_agreement(race, scale):
    setting = setting_of(scale)
    maps = [probe_of(setting).explain(name).flatten().numpy() for name in ("input_x_gradient", "gradient")]

    def peer():
        return spearmanr(*maps), np.intersect1d(*(map_.argsort()[-len(map_) // 4 :] for map_ in maps))

    race("`agreement` (SciPy)", ours=scorer("agreement", setting), peer=peer, rounds=9)


def test_road(race, scale):
    """Both sides make two curves of 19 points: the map's, and that of a random order."""
    setting = setting_of(scale)
    map_ = probe_of(setting).explain("input_x_gradient").numpy()
    orders = map_, np.random.default_rng(0).random(map_.shape, np.float32)

    def peer():
        for order, percent in product(orders, range(5, 100, 5)):
            metric = ROADMostRelevantFirst(100 - percent)
            metric(setting.images[:1], order, [ClassifierOutputTarget(0)], setting.peer)

    race("`road` (grad-cam)", ours=scorer("road", setting), peer=peer, rounds=1)


def test_roar(race, scale, tmp_path):
    """A whole run on a trained model: it explains every image, and retrains twice for one epoch."""
    setting, project = setting_of(scale), Project(tmp_path).create()
    settings = {
        "dataset.size": setting.size, "dataset.images": RETRAINED_ON, "models.cnn.arch": "resnet18",
        "training.epochs": 1, "cohort": {"select": "all", "limit": 1}, "controls": False,
        "explainers": ["gradient"], "metrics": ["sparseness"],
    }  # fmt: skip
    trained_on = (project.run(settings).images["split"] == "train").sum()

    def ours():
        run = project.run(settings | {"metrics": [{"roar": {"percents": [50]}}]})
        assert set(run.scores["status"]) == {"ok"}

    def passes():
        bare_passes(setting, RETRAINED_ON, backward=True)
        for _ in range(2):
            network = deepcopy(setting.peer).train().requires_grad_()
            optimiser = torch.optim.Adam(network.parameters())
            for batch in torch.arange(trained_on).split(16):
                optimiser.zero_grad()
                network(setting.others[: len(batch)]).sum().backward()
                optimiser.step()
            bare_passes(setting, RETRAINED_ON - trained_on)

    race("`roar`, a whole run (bare passes)", ours=ours, peer=passes, rounds=1, warm_up=False)
