"""Copy a network as people write them, so that the copy runs on its own weights."""

from copy import deepcopy
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from torch import Tensor, jit, nn
from torch.utils._pytree import tree_leaves

M = TypeVar("M", bound=nn.Module)


def copy_of(module: M, replacements: dict[int, Any] = {}) -> M:  # noqa: B006
    """`replacements` stand in the copy for the objects that have these ids."""
    kept = [leaf for part in module.modules() for leaf in tree_leaves(vars(part))]
    # torch refuses to copy an activation that a module has kept of its last pass.
    ready: dict[int, Any] = {
        id(leaf): leaf.detach() for leaf in kept if isinstance(leaf, Tensor) and not leaf.is_leaf
    }
    ready |= replacements
    try:
        copy = deepcopy(module, copies := dict(ready))
    except Exception:  # It holds an open file, a lock or a logger. The copy shares those.
        parts = {id(part): part for part in module.modules()} | ready
        shared = {id(leaf): leaf for leaf in kept if not _can_copy(leaf, dict(parts))}
        copy = deepcopy(module, copies := shared | ready)
    modules = {id(part): copies[id(part)] for part in module.modules() if id(part) in copies}
    for part in module.modules():
        # TorchScript copies itself, and takes no replacements.
        if isinstance(part, jit.ScriptModule) and id(part) in modules:
            for old, new in zip(_tensors(part), _tensors(modules[id(part)]), strict=True):
                new.data = replacements.get(id(old), new).data
    for part in copy.modules():
        holders: list[dict[Any, Any]] = [vars(part), part._forward_hooks, part._forward_pre_hooks]
        for holder in holders:
            for key, value in list(holder.items()):
                if isinstance(value, FunctionType):
                    holder[key] = _on_copies(value, modules)
    return copy


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _can_copy(value: Any, memo: dict[int, Any]) -> bool:
    try:
        deepcopy(value, memo)
    except Exception:
        return False
    return True


def _on_copies(function: FunctionType, modules: dict[int, nn.Module]) -> FunctionType:
    """A hook or a patched `forward` names the original's modules. This one names their copies."""

    def moved(value: Any) -> Any:
        if isinstance(value, MethodType) and id(value.__self__) in modules:
            return MethodType(value.__func__, modules[id(value.__self__)])
        return modules.get(id(value), value)

    names, cells = function.__globals__, function.__closure__ or ()
    named = {name: names[name] for name in function.__code__.co_names if name in names}
    defaults, enclosed = function.__defaults__ or (), [cell.cell_contents for cell in cells]
    if all(moved(value) is value for value in (*named.values(), *defaults, *enclosed)):
        return function
    new = FunctionType(
        function.__code__,
        names | {name: moved(value) for name, value in named.items()},
        argdefs=tuple(map(moved, defaults)),
        closure=tuple(CellType(moved(value)) for value in enclosed),
    )
    new.__kwdefaults__ = function.__kwdefaults__
    return new
