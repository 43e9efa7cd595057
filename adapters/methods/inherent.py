"""The explanation that a B-cos network gives of itself."""

from functools import partial

from torch import Tensor

from adapters.cost import Cost
from adapters.explainer import register
from adapters.passes import input_gradient
from adapters.probe import Probe
from model_zoo.fast import lean


@register(
    "bcos",
    title="B-cos",
    meaning="The model's own explanation: it is built so that each pixel's contribution is exact.",
    tag="B-cos",
    claims="signed",
    kind="inherent",
    needs=["bcos"],
    cost=Cost(gradient=1),
    reference="Böhle et al. 2022",
)
def bcos(probe: Probe) -> Tensor:
    """A B-cos network's own explanation: each pixel's exact contribution to the logit."""
    with probe.model.explanation_mode():
        return probe.encoded * input_gradient(partial(lean, probe.network), probe.encoded, probe.targets)
