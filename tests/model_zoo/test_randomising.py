import threading

import pytest
import torch
from torch import nn

from adapters import Probe
from model_zoo import Request
from model_zoo.architectures.lookup import Architecture
from model_zoo.building import read_network
from model_zoo.randomising import cascade
from tests.networks import calibrated, fresh, images


@pytest.fixture(scope="module", params=["resnet18", "bcos_resnet18", "bcos_cinet", "vit_tiny_patch16_224"])
def model(request):
    model = fresh(request.param, size=32).requires_grad_(False)
    for parameter in model.parameters():  # As after training: nothing is at its starting value.
        parameter += 0.01 * torch.rand_like(parameter) + 0.001
    for name, buffer in model.named_buffers():
        if name.startswith("network"):
            buffer.fill_(0.5 if "running" in name else 0)
    return calibrated(model, images(4, 32, seed=5))


def changed(stage, model):
    trained = model.network.body.state_dict()
    return {name for name, value in stage.network.body.state_dict().items() if not value.equal(trained[name])}


def test_blocks_go_from_the_head_down_until_nothing_is_left(model):
    before, blocks = model.digest(), model.layers.blocks
    stages = cascade(model, seed=0)
    names = {name for name in model.network.body.state_dict() if not name.endswith("num_batches_tracked")}
    for count, stage in enumerate(stages[:-1], 1):
        inside = tuple(f"{block}." for block in blocks[:count])
        assert changed(stage, model) & names == {name for name in names if name.startswith(inside)}
    assert changed(stages[-1], model) >= names
    assert (len(stages), model.digest()) == (len(blocks), before)


def test_every_stage_still_gives_a_map(model):
    for stage in cascade(model, seed=0):
        map_ = Probe(stage, images(1, 32), torch.tensor([1])).explain("gradient")
        assert map_.isfinite().all()
        assert map_.min() < map_.max()


def test_a_cascade_is_built_once_and_shares_its_parameters(model):
    stages = cascade(model, seed=0)
    assert cascade(model, seed=0) is stages
    distinct = {p.data_ptr() for stage in (model, *stages) for p in stage.parameters()}
    assert len(distinct) == 2 * len(list(model.parameters()))
    assert changed(cascade(model, seed=0, repeat=1)[0], stages[0])


def plain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, 3))


def with_a_lock():
    network = plain()
    network.lock = threading.Lock()
    return network


def with_a_patched_forward():
    network = plain()
    forward = network.forward
    network.forward = lambda x: forward(x)
    return network


def with_a_hook_that_keeps_features():
    network = plain()
    network[2].register_forward_hook(lambda _, __, output: setattr(network, "kept", output))
    network[3].register_forward_pre_hook(lambda *_: network.kept)
    return network


def randomised_logits(network):
    model = read_network(network, Request("", (), 8), None, Architecture("own", None))
    return cascade(model, seed=0)[-1](images(2, 8))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_copy_runs_on_its_own_weights_however_the_network_is_written():
    expected = randomised_logits(plain())
    for build in (with_a_lock, with_a_patched_forward, with_a_hook_that_keeps_features):
        assert randomised_logits(build()).equal(expected)
    assert randomised_logits(torch.jit.script(plain())).isfinite().all()
    outer, hidden = plain(), [plain()]
    outer.forward = lambda x: hidden[0](x)
    with pytest.raises(ValueError, match="does not hold"):
        randomised_logits(outer)
