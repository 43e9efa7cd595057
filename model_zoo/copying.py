"""Copy a network, also one that keeps an activation of its last pass, which torch refuses to."""

from copy import deepcopy
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

M = TypeVar("M", bound=nn.Module)


def copy_of(module: M, replacements: dict[int, Any] = {}) -> M:  # noqa: B006
    """`replacements` stand in the copy for the objects that have these ids."""
    kept = (leaf for part in module.modules() for leaf in tree_leaves(vars(part)))
    detached = {id(leaf): leaf.detach() for leaf in kept if isinstance(leaf, Tensor) and not leaf.is_leaf}
    return deepcopy(module, detached | replacements)
