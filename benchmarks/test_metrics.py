"""Each metric on one image's I×G map: beside its bare model passes, or beside Quantus if it needs none."""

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
from harness.members import tiled
from harness.metrics import METRICS, Case
from harness.metrics.case import Mosaic, Subject
from harness.metrics.metric import Job

SAMPLES = 16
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
        "samples": SAMPLES, "nr_samples": SAMPLES, "runs": 48, "steps": 48, "regions_evaluation": 48,
        "features_in_step": step, "patch_size": patch, "nr_steps": SAMPLES, "repeats": 1,
    }  # fmt: skip
    own = {
        "sensitivity_n": {"features_in_step": size**2 // 5, "runs": 12},
        "monotonicity_correlation": {"features_in_step": 3 * step, "nr_samples": 3},
        "infidelity": {"n_perturb_samples": 3},
        "smooth_mprt": {"nr_samples": 8, "skip_layers": True},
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


def images_of(metric):
    return 8 if metric.across_images else 1


def scorer(name, setting):
    metric, mask = METRICS[name], mask_of(setting)
    options = options_of(metric, setting.size)
    maps = {
        explainer: probe_of(setting).explain(explainer)[0] for explainer in ("input_x_gradient", "gradient")
    }

    def job():
        mosaic = partial(Mosaic, tiled(setting.others[:4]), (True, False) * 2)
        subject = Subject(probe_of(setting), mask, mosaic)
        other = Case(subject, "gradient", {}, maps["gradient"])
        case = Case(subject, "input_x_gradient", {}, maps["input_x_gradient"], other=other)
        return Job(metric, metric.function, options, case)

    def score():
        assert {result.status for result in metric.scorer([job() for _ in range(images_of(metric))])} == {
            "ok"
        }

    return score


def with_passes():
    metrics = (METRICS[name] for name in METRICS.names() if name not in {*BY_QUANTUS, "road"})
    return [metric.name for metric in metrics if metric.per == "image"]


@pytest.mark.parametrize("name", with_passes())
def test_metric(race, scale, name):
    setting, metric = setting_of(scale), METRICS[name]
    work = metric.work(options_of(metric, setting.size), setting.size)

    def passes():
        bare_passes(setting, work.forward_once + work.forward_each)
        bare_passes(
            setting, images_of(metric) * work.maps_with(len(setting.ours.layers.blocks)), backward=True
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
