"""What the name under `arch:` stands for."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from torch import nn

from model_zoo.architectures import hugging_face
from model_zoo.architectures.cnn3d import cnn3d
from model_zoo.card import Link
from model_zoo.python_files import code_digest, import_file
from model_zoo.spelling import suggestion

HUB = "hf-hub:"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PREFERRED: dict[str, Any] = {
    # Mosaics are twice the size, so a transformer must resample its position embedding.
    "dynamic_img_size": True,
    "strict_img_size": False,
    # As in torchvision and `bcos`. A short training never wakes residual branches that start at zero.
    "zero_init_last": False,
}
SHORT_TITLES = {"densenet": "DN", "resnet": "RN"}


@dataclass(frozen=True)
class Shape:
    """What an architecture leaves open."""

    logits: int
    channels: int = 3
    size: int | None = None
    """Set where weights are tied to another image size than the architecture's own."""


@dataclass(frozen=True)
class Architecture:
    title: str
    build: Callable[[Shape], nn.Module]
    """The ordinary network; a B-cos architecture is its conversion."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    pretrained: str | None = None
    """timm's name for the ordinary weights to start from."""
    published: str | None = None
    """The release file of a B-cos architecture's ImageNet weights."""
    trunks: tuple[str, ...] = ()
    """The parts that each start from a plain ResNet's weights."""
    code: str = ""
    """The hash of a user's source."""
    transformers: str | None = None
    """The hub name or folder of a model of that library."""
    dataset_keys: dict[str, Any] = field(default_factory=dict)
    """How its own pipeline resizes and crops."""
    classes: tuple[str, ...] = ()
    link: Link | None = None
    reads_volumes: bool = False
    """Else it reads 2D images. What a user's network reads, only a trial shows."""

    @property
    def is_users(self) -> bool:
        return bool(self.code)

    @property
    def is_bcos(self) -> bool:
        return self.published is not None


def _timm_network(name: str, shape: Shape) -> nn.Module:
    import timm

    options: dict[str, Any] = {"num_classes": shape.logits, "in_chans": shape.channels}
    options |= {"img_size": shape.size} if shape.size else {}
    network = timm.create_model(name, **options)
    taken = {option for cls in type(network).__mro__[:-1] for option in inspect.signature(cls).parameters}
    preferred = {option: value for option, value in PREFERRED.items() if option in taken}
    if preferred:
        del network
        network = timm.create_model(name, **options, **preferred)
    return network


def _cinet(shape: Shape) -> nn.Module:
    from model_zoo.architectures.cinet import CINet

    return CINet(shape.logits)


def _bcos(title: str, ordinary: str, published: str) -> Architecture:
    return Architecture(
        f"B-cos {title}", partial(_timm_network, ordinary), pretrained=ordinary, published=published
    )


_CINET = Architecture("CI-Net", _cinet, pretrained="resnet18.tv_in1k", trunks=("trunk", "partner_trunk"))
_RESNET18_FILE = "resnet_18-68b4160fff.pth"
OURS = {
    "bcos_densenet121": _bcos("DN121", "densenet121.tv_in1k", "densenet_121-b8daf96afb.pth"),
    "bcos_resnet18": _bcos("RN18", "resnet18.tv_in1k", _RESNET18_FILE),
    "bcos_resnet50": _bcos("RN50", "resnet50.a1_in1k", "resnet_50-ead259efe4.pth"),
    "cinet": _CINET,
    "cnn3d": Architecture(
        "CNN3D", lambda shape: cnn3d(shape.logits, shape.channels), (0.5,), (0.25,), reads_volumes=True
    ),
    "bcos_cinet": replace(_CINET, title="B-cos CI-Net", published=_RESNET18_FILE),
}


def source_file(name: str) -> Path | None:
    """The file of an `arch` of the form file.py:function."""
    file = name.rpartition(":")[0]
    return Path(file) if file.lower().endswith(".py") else None


def find_architecture(name: str) -> Architecture:
    if name in OURS:
        return OURS[name]
    if file := source_file(name):
        return _from_file(file, name.rpartition(":")[2])
    if is_transformers(name):
        return _from_transformers(name.removeprefix(HUB))
    return _from_timm(name)


def is_transformers(name: str) -> bool:
    """Whether it is a folder, or a hub name whose configuration is not timm's."""
    if name.startswith(HUB):
        return "architecture" not in _hub_file(name)
    return not source_file(name) and Path(name).is_absolute()


@cache
def _hub_file(name: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.removeprefix(HUB).partition("@")
    try:
        return json.loads(
            Path(hf_hub_download(repository, "config.json", revision=revision or None)).read_bytes()
        )
    except Exception as error:
        raise ValueError(
            f"{name} is no folder here, and cannot be fetched from the hub ({type(error).__name__}). "
            "Check the name and the network."
        ) from error


def _folder_state(name: str) -> list[tuple[str, int, int]]:
    """Changes when a model's folder does. Empty for a hub name."""
    files = sorted(Path(name).glob("*")) if Path(name).is_absolute() else []
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _from_transformers(name: str) -> Architecture:
    return _transformers_architecture(name, tuple(_folder_state(name)))


@lru_cache(maxsize=16)
def _transformers_architecture(name: str, _state: object) -> Architecture:
    if Path(name).is_absolute() and not Path(name, "config.json").is_file():
        raise ValueError(f"{name} holds no config.json. Name a folder that `save_pretrained` has written.")
    config, preprocessing = hugging_face.configuration(name), hugging_face.preprocessing(name)
    return Architecture(
        Path(name).name,
        lambda shape: hugging_face.new_network(name, shape.logits),
        preprocessing.mean,
        preprocessing.std,
        transformers=name,
        dataset_keys=preprocessing.dataset_keys,
        classes=hugging_face.class_names(config),
        link="sigmoid" if config.problem_type == "multi_label_classification" else None,
    )


def torchvision_twin(name: str) -> Architecture | None:
    """torchvision's network of the same name, whose keys may differ from timm's."""
    from torchvision import models

    family = name.partition(".")[0]
    if family not in models.list_models(models):
        return None
    twin = Architecture(_title(family), lambda shape: models.get_model(family, num_classes=shape.logits))
    # Made from its ImageNet weights, it rescales its input inside, of which a state dict shows nothing.
    return replace(twin, mean=(0.5,) * 3, std=(0.5,) * 3) if family == "inception_v3" else twin


def _from_timm(name: str) -> Architecture:
    import timm

    if name.startswith(HUB):
        config = _hub_config(name)
    elif not timm.is_model(name):
        if twin := torchvision_twin(name):
            return twin
        raise ValueError(f'unknown architecture "{name}". {suggestion(name, [*OURS, *timm.list_models()])}')
    else:
        config = _local_config(name)
    build = partial(_timm_network, name)
    mean, std = tuple(config.get("mean", IMAGENET_MEAN)), tuple(config.get("std", IMAGENET_STD))
    return Architecture(_title(config.get("architecture") or name), build, mean, std, pretrained=name)


def _local_config(name: str) -> dict[str, Any]:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tagged = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise ValueError(f'unknown weights tag in "{name}". {suggestion(name, tagged)}') from None
    return config.to_dict() if config else {}


def _hub_config(name: str) -> dict[str, Any]:
    from timm.models import load_model_config_from_hf

    config, architecture, _ = load_model_config_from_hf(name.removeprefix(HUB))
    return config | {"architecture": architecture}


def _from_file(file: Path, function_name: str) -> Architecture:
    module = import_file(file)
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    if function_name not in functions:
        raise ValueError(f'{file} has no function "{function_name}". {suggestion(function_name, functions)}')

    def build(_: Shape) -> nn.Module:
        try:
            network = functions[function_name]()
        except Exception as error:
            raise ValueError(f"{function_name}() raised {type(error).__name__}: {error}") from error
        if not isinstance(network, nn.Module):
            raise ValueError(
                f"{function_name}() must return a torch.nn.Module, not {type(network).__name__}."
            )
        return unwrapped(network)

    return Architecture(function_name, build, mean=(0.0,) * 3, std=(1.0,) * 3, code=code_digest(file))


def unwrapped(network: nn.Module) -> nn.Module:
    """Without what torch.compile or DataParallel has put around it, which hides its layers."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(network.module)
    return unwrapped(network._modules["_orig_mod"]) if "_orig_mod" in network._modules else network  # type: ignore[arg-type]


def _title(name: str) -> str:
    title = name.partition(".")[0]
    for family, short in SHORT_TITLES.items():
        if title.removeprefix(family).isdigit():
            return title.replace(family, short)
    return title
