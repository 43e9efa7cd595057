"""Each metric on one volume's I×G map, beside its bare passes through the zoo's 3D network.

Both sides count CPU time on one thread. The network is so light that whatever else a metric does shows.
"""

import math
import time
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from adapters import Probe
from adapters.options import defaults
from adapters.passes import default_batch_size
from harness.data.loaders.phantoms import solid_phantom
from harness.evaluation.samples import tiled
from harness.evaluation.selection import look_up_metric
from harness.metrics import METRICS, Case
from harness.metrics.case import ImageContext, Mosaic
from harness.metrics.metric import MetricCall
from model_zoo import Request, initial_classifier
from model_zoo.seeding import CPU
from tests.networks import calibrated

SIZES = {"small": (32, 48, 32), "large": (128, 128, 128)}
FEWER = {"samples": 16, "points": 100, "repeats": 1, "skip_layers": True}
"""In place of the defaults that take hundreds of passes."""
OWN = {"monotonicity_correlation": {"samples": 1}, "sensitivity_n": {"runs": 12}}
WITH_PASSES = [
    metric.name
    for metric in METRICS.loaded()
    if metric.needs_model and metric.per == "image" and metric.name != "planted"
]


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@cache
def setting_of(scale):
    size = SIZES[scale]
    volumes, masks = zip(*(solid_phantom(number, number % 3, size) for number in range(4)), strict=True)
    volumes = torch.tensor(np.stack(volumes)).reshape(4, 1, *size).float()
    volumes /= volumes.max()
    model = initial_classifier(Request("cnn3d", ("a", "b", "c"), size), "scratch", volumes[:2])
    return SimpleNamespace(
        size=size, model=calibrated(model, volumes[:2]), volumes=volumes, mask=torch.tensor(masks[0])
    )


def cpu_seconds(action, rounds):
    def once():
        start = time.process_time()
        action()
        return time.process_time() - start

    return min(once() for _ in range(rounds))


def bare_seconds(setting, count, *, backward):
    """At the best rate of a full batch, or of one batch of them all if they are fewer."""
    together = min(count, default_batch_size(CPU, setting.size))
    batch = setting.model.encode(setting.volumes[torch.arange(together) % 4])

    def passes():
        logits = setting.model.network.body(batch.detach().requires_grad_(backward))
        if backward:
            logits.sum().backward()

    return count and count / together * cpu_seconds(passes, rounds=5)


@pytest.mark.parametrize("name", WITH_PASSES)
def test_metric_on_a_volume(record_ratio, scale, name):
    setting = setting_of(scale)
    fewer = {option: FEWER[option] for option in defaults(METRICS[name].function) if option in FEWER}
    metric, options = look_up_metric(name, fewer | OWN.get(name, {}), setting.size)
    probe = partial(Probe, setting.model, setting.volumes[:1], torch.tensor([0]))
    map_ = probe().explain("input_x_gradient")[0]

    def score():
        context = ImageContext(
            probe(), setting.mask, lambda: Mosaic(tiled(setting.volumes), (True, False) * 2)
        )
        case = Case(context, "input_x_gradient", {}, map_)
        (result,) = metric.scorer([MetricCall(metric, metric.function, options, case)])
        assert not result.is_error

    ours = cpu_seconds(score, rounds=3 if math.prod(setting.size) < 10**6 else 1)
    work = metric.workload(options, setting.size)
    bare = bare_seconds(setting, work.forward_once + work.forward_each, backward=False)
    bare += bare_seconds(setting, work.maps_with(len(setting.model.layers.blocks)), backward=True)
    record_ratio(f"`{name}` on a volume (bare passes)", ours, bare)
