"""Pretrained weights, from the model hub and from the B-cos authors' release."""

from typing import Any

import torch

from model_zoo.architectures import hugging_face
from model_zoo.weights.files import Weights

BCOS_RELEASE = "https://github.com/B-cos/B-cos-v2/releases/download/v0.0.1-weights"


def timm_weights(name: str) -> Weights:
    import timm

    try:
        network: Any = timm.create_model(name, pretrained=True)
        mean, std = (tuple(network.pretrained_cfg[key]) for key in ("mean", "std"))
        return Weights(network.state_dict(), normalisation=(mean, std))
    except Exception as error:
        raise ValueError(
            f"the weights of {name} cannot be downloaded ({type(error).__name__}). "
            "Check the name and the network, or give a weights file instead."
        ) from error


def transformers_weights(name: str, *, with_head: bool) -> Weights:
    state, missing = hugging_face.trained_state(name)
    if missing and with_head:
        raise ValueError(
            f"{name} has no trained head (it lacks {missing[0]}). Train one with `init: imagenet`, or name "
            "the folder of a model that you have fine-tuned."
        )
    return Weights(state)


def published_bcos_weights(file: str) -> Weights:
    url = f"{BCOS_RELEASE}/{file}"
    try:
        return Weights(
            torch.hub.load_state_dict_from_url(url, map_location="cpu", check_hash=True, weights_only=True)
        )
    except (OSError, RuntimeError) as error:
        raise ValueError(
            f"{url} cannot be downloaded ({error}). Fetch it another way and give its path in place of "
            "`imagenet`, or start from ordinary weights with `init: imagenet_converted`."
        ) from error
