"""A case as the arguments of Quantus's public call."""

import numpy as np
import quantus
import torch
from captum.attr import InputXGradient
from torch import nn


def captum_map(model, inputs, targets, **_):
    x = torch.tensor(inputs, dtype=torch.float32, requires_grad=True)
    return InputXGradient(model).attribute(x, torch.tensor(targets)).sum(1, keepdim=True).detach().numpy()


class KeepMask(nn.Module):
    def __init__(self, body, image):
        super().__init__()
        self.body, self.image = body, image

    def forward(self, keep):
        return self.body(self.image * keep)


def bare(name, case, *, whole_pixels=False, call={}, **options):  # noqa: B006
    """What Quantus gives for the case's one image, with its default output: logit or probability."""
    model, x, maps = case.model.network.body, case.image[None].numpy(), case.map[None, None].numpy()
    if whole_pixels:
        model, x = KeepMask(model, case.image).eval(), np.ones_like(maps)
        options["perturb_baseline"] = 0.0
    given = {"model": model, "x_batch": x, "y_batch": np.array([case.target]), "a_batch": maps}
    if case.context.mask is not None:
        given["s_batch"] = case.mask[None, None].numpy()
    metric = getattr(quantus, name)(disable_warnings=True, return_aggregate=False, **options)
    (value,) = metric(**given | {"explain_func": captum_map, "device": "cpu"} | call)
    return value
