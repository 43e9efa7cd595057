import argparse
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch.testing import assert_close
from torchvision.transforms.functional import normalize

from model_zoo import Request, initial_classifier, stored_classifier
from model_zoo.weights.files import Weights
from model_zoo.weights.matching import chosen_set
from tests.networks import CLASSES, fresh, images, small_cnn

BATCH = images(2, 64)
NORMALISED = normalize(BATCH, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class AttributeDict(dict):
    pass


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return exec, (f"open({str(self.file)!r}, 'w').close()",)


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18(num_classes=3).eval()


@pytest.fixture
def load(tmp_path):
    def load(content, arch="resnet18", classes=CLASSES, how=stored_classifier, **saving):
        torch.save(content, tmp_path / "best.pt", **saving)
        return how(Request(arch, classes, 64), tmp_path / "best.pt")

    return load


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def shifted(state):
    return state | {"fc.bias": state["fc.bias"] + 1}


WRAPPINGS = {
    "a loss's weights": lambda state: prefixed(state, "model.") | {"loss_fn.pos_weight": torch.ones(3)},
    "averaged": lambda state: prefixed(state, "module.") | {"n_averaged": torch.tensor(4)},
    "compiled in parts": lambda state: {
        re.sub(r"^(layer\d)", r"\1._orig_mod", k): v for k, v in state.items()
    },
    "the same twice": lambda state: {"model": state, "best": {"model": state}},
    "beside an optimiser": lambda state: {"net": state, "optim": {"state": {0: {"exp_avg": torch.ones(3)}}}},
    "flat with its epoch": lambda state: {**state, "epoch": 3},
    "in a tuple": lambda state: (state, {"lr": 0.1}),
    "bare": lambda state: state,
    "parallel": lambda state: prefixed(state, "module."),
    "compiled": lambda state: prefixed(state, "_orig_mod.module."),
    "lightning": lambda state: {
        "state_dict": prefixed(state, "model."),
        "hyper_parameters": AttributeDict(root=Path("data"), args=argparse.Namespace(rate=0.1)),
    },
    "training": lambda state: {"net": state, "epoch": 3, "best": np.float64(0.9), "history": np.arange(3)},
    "dropout before the head": lambda state: {k.replace("fc.", "fc.1."): v for k, v in state.items()},
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_checkpoints_give_the_saved_networks_logits(wrapping, resnet, load):
    assert_close(load(WRAPPINGS[wrapping](resnet.state_dict()))(BATCH), resnet(NORMALISED), atol=1e-4, rtol=0)


TWO_SETS = {
    "state_dict_ema": lambda state, ema: {"state_dict": state, "state_dict_ema": ema},
    "ema": lambda state, ema: {"state_dict": prefixed(state, "model.") | prefixed(ema, "ema.module.")},
    "shadow_params": lambda state, ema: {
        "model": state,
        "ema": {"shadow_params": [v for k, v in ema.items() if k.endswith(("weight", "bias"))]},
    },
    "ema_model": lambda state, ema: state | prefixed(ema, "ema_model."),
}


@pytest.mark.parametrize("key", TWO_SETS)
def test_two_sets_of_weights_need_a_choice(key, resnet, tmp_path):
    torch.save(TWO_SETS[key](resnet.state_dict(), shifted(resnet.state_dict())), file := tmp_path / "best.pt")
    with pytest.raises(ValueError, match=f"several sets.*{key}"):
        stored_classifier(Request("resnet18", CLASSES, 64), file)
    with pytest.raises(ValueError, match="not one set of the file"):
        stored_classifier(Request("resnet18", CLASSES, 64, weights_key="other"), file)
    model = stored_classifier(Request("resnet18", CLASSES, 64, weights_key=key), file)
    assert_close(model(BATCH), resnet(NORMALISED) + 1, atol=1e-4, rtol=0)
    assert key in model.weights_note


@pytest.mark.parametrize("prefix", ["", "net.", "model."])
def test_a_wrapper_takes_the_weights_of_the_network_that_it_holds(prefix):
    state, wrapper = small_cnn().state_dict(), torch.nn.ModuleDict({"model": small_cnn()})
    found = chosen_set(Weights(prefixed(state, prefix)), wrapper.state_dict(), [], None)
    assert_close(found.state, prefixed(state, "model."))


def test_safetensors_give_the_saved_networks_logits(resnet, tmp_path):
    save_file(resnet.state_dict(), tmp_path / "0123abcd")  # As in a model hub's cache.
    model = stored_classifier(Request("resnet18", CLASSES, 64), tmp_path / "0123abcd")
    assert_close(model(BATCH), resnet(NORMALISED), atol=1e-4, rtol=0)


def test_a_chexnet_file_starts_a_model_with_other_classes(load):
    densenet = torchvision.models.densenet121(num_classes=14).eval()
    old = {
        re.sub(r"(denselayer\d+\.[a-z]+)(\d)", r"\1.\2", key).replace("classifier.", "classifier.0."): value
        for key, value in densenet.state_dict().items()
        if "num_batches" not in key
    }
    content = {"state_dict": prefixed(old, "module.densenet121."), "epoch": 14}
    model = load(content, "densenet121", how=initial_classifier, _use_new_zipfile_serialization=False)
    assert_close(
        model.network.body.features(NORMALISED), densenet.features(NORMALISED).relu(), atol=1e-4, rtol=0
    )
    assert model(BATCH).shape == (2, 3)


def test_torchvisions_own_layout_is_used_where_timms_differs(load):
    theirs = torchvision.models.efficientnet_b0(num_classes=3).eval()
    assert_close(load(theirs.state_dict(), "efficientnet_b0")(BATCH), theirs(NORMALISED))


def test_a_fine_tuned_inception_gets_the_input_that_it_made_for_itself(tmp_path):
    theirs = torchvision.models.inception_v3(num_classes=3, transform_input=True, init_weights=False)
    torch.save(theirs.state_dict(), tmp_path / "best.pt")
    model = stored_classifier(Request("inception_v3", CLASSES, 96), tmp_path / "best.pt")
    assert_close(model.encode(BATCH), theirs._transform_input(NORMALISED))


def test_a_torchvision_vit_keeps_its_logits_and_takes_mosaics(load):
    theirs = torchvision.models.VisionTransformer(64, 16, 12, 3, 192, 768, num_classes=3).eval()
    torch.nn.init.normal_(theirs.heads.head.weight)
    model = load(theirs.state_dict(), "vit_tiny_patch16_224")
    assert_close(model(BATCH), theirs(NORMALISED), atol=1e-3, rtol=0)
    assert model(images(1, 128)).shape == (1, 3)


def test_one_logit_and_one_channel_are_read_off_the_file(load):
    theirs = timm.create_model("resnet18", num_classes=1, in_chans=1).eval()
    model = load(theirs.state_dict(), classes=("no", "yes"))
    grey = BATCH[:, :1].expand(-1, 3, -1, -1)
    logit = theirs((grey[:, :1] - 0.449) / 0.226)
    expected = torch.cat([1 - logit.sigmoid(), logit.sigmoid()], dim=1)
    assert_close(model.card.probabilities(model(grey)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"fc2.weight": torch.ones(3)}, "left over: fc2.weight"),
        (lambda state: prefixed(state, "model.") | {"temperature": torch.ones(1)}, "holds temperature"),
        (lambda state: {k: v for k, v in state.items() if k != "bn1.bias"}, "missing: bn1.bias"),
        (lambda state: state | {"bn1.bias": torch.ones(2)}, "another shape: bn1.bias"),
        (lambda state: state | {"fc.weight": torch.ones(5, 512)}, "5 logits, but the data set has 3"),
        (lambda state: {"student": state, "teacher": shifted(state)}, "sets of weights: student, teacher"),
        (lambda state: torch.nn.Linear(2, 2), "state_dict"),
    ],
)
def test_what_does_not_fit_is_named(change, message, resnet, load):
    with pytest.raises(ValueError, match=message):
        load(change(dict(resnet.state_dict())))


def test_loading_runs_no_code_from_the_file(resnet, load, tmp_path):
    load({"state_dict": resnet.state_dict(), "extra": Trap(tmp_path / "ran")})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["cut.pt", "cut.safetensors"])
def test_a_file_cut_short_is_refused(name, resnet, tmp_path):
    file = tmp_path / name
    (torch.save if name.endswith("pt") else save_file)(resnet.state_dict(), file)
    file.write_bytes(file.read_bytes()[:100_000])
    with pytest.raises(ValueError, match=name):
        stored_classifier(Request("resnet18", CLASSES, 64), file)


def test_our_files_refuse_another_class_order(tmp_path):
    fresh("resnet18").weights().write(tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match="a, b, c, in that order"):
        stored_classifier(Request("resnet18", ("b", "a", "c"), 64), tmp_path / "w.safetensors")


def test_a_hub_name_brings_its_weights():
    name = "hf-hub:timm/resnet18.a1_in1k"
    try:
        theirs = timm.create_model(name, pretrained=True).eval()
    except Exception:
        pytest.skip("needs the model hub")
    model = stored_classifier(Request(name, tuple(map(str, range(1000))), 64), None)
    assert_close(model(BATCH), theirs(NORMALISED), atol=1e-3, rtol=0)
