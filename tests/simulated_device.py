"""An accelerator without the hardware: its tensors say `meta`, hold CPU data, and refuse what CUDA refuses.

It knows nothing of CUDA's kernels, memory, streams or own random state.
"""

import copy
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

import adapters
from model_zoo import devices

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
PACKAGES = tuple(str(Path(adapters.__file__).parents[1] / n) for n in ("adapters", "harness", "model_zoo"))
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {
    aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.allclose, aten.nonzero,
    aten.masked_select, aten.bincount, aten._unique2, aten.unique_dim, aten.unique_consecutive,
}  # fmt: skip
"""Their result, or its shape, must reach the host."""
FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray}
LOWERED = {torch.conv2d, functional.linear, torch.matmul, Tensor.matmul, torch.bmm}


class WrongDevice(RuntimeError):
    pass


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False  # Or torch would take it for a tensor without values.

    @staticmethod
    def __new__(cls, held):
        self = Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("the simulation has ended")

    def __repr__(self):
        return f"OnDevice{tuple(self.shape)}"

    def __format__(self, spec):
        return repr(self) if self.ndim else format(self.item(), spec)

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update({key: copy.copy(value) for key, value in vars(self).items() if key != "held"})
        return twin

    def numpy(self, *, force=False):
        if not force:
            raise WrongDevice("a tensor on the device cannot become an array. Use .cpu() first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()


class Kernels(TorchDispatchMode):
    """Sees every operation, those of the backward pass too."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()
        """How often the host waited for the device, by the line of ours that made it."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        reads_device = any(tensor.device == DEVICE for tensor in tensors)
        ends_on_device = kwargs["device"].type == DEVICE.type if kwargs.get("device") else reads_device
        if not (reads_device or ends_on_device):
            return func(*args, **kwargs)
        _check(func, args, kwargs, tensors)
        if _makes_host_wait(func, args, ends_on_device):
            self.waits[_our_line()] += 1
        held, options = tree_map_only(OnDevice, lambda tensor: tensor.held, (args, kwargs))
        result = func(*held, **options | ({"device": CPU} if "device" in options else {}))
        if not ends_on_device:
            return result
        if DEVICE.type in devices.WITHOUT_DOUBLE and getattr(result, "dtype", None) == torch.float64:
            raise WrongDevice(f"{func} gives double precision, which this device does not have")
        if torch.Tag.inplace_view in func.tags:
            return return_and_correct_aliasing(func, args, kwargs, OnDevice(result))
        given = {id(getattr(t, "held", t)): t for t in tensors} if func._schema.is_mutable else {}
        return tree_map_only(Tensor, lambda t: given[id(t)] if id(t) in given else OnDevice(t), result)


def _check(func, args, kwargs, tensors):
    if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
        raise WrongDevice(f"{func} has a CPU generator and an output on the device")
    if func.overloadpacket in (aten.copy_, aten._to_copy):
        return
    if func.overloadpacket in INDEXING and isinstance(args[0], OnDevice):
        tensors = tensors[:1] + list(args[2:3])
    written = args[0] if func._schema.is_mutable and args else None
    on_host = [t for t in tensors if not isinstance(t, OnDevice) and (t.ndim or t is written)]
    if on_host and any(isinstance(t, OnDevice) for t in tensors):
        raise WrongDevice(f"{func} mixes the device with a CPU tensor of shape {tuple(on_host[0].shape)}")


def _makes_host_wait(func, args, ends_on_device):
    if func.overloadpacket is aten._to_copy and not isinstance(args[0], OnDevice):
        return not _our_line().endswith(" sent")  # That one copies from pinned memory.
    if func.overloadpacket in INDEXING:
        return any(isinstance(index, OnDevice) and index.dtype == torch.bool for index in args[1])
    if func.overloadpacket is aten.copy_:
        return not isinstance(args[0], OnDevice)
    return func.overloadpacket in WAITING or not ends_on_device


def _our_line():
    ours = (
        f"{Path(frame.f_code.co_filename).name}:{line} {frame.f_code.co_name}"
        for frame, line in traceback.walk_stack(None)
        if frame.f_code.co_filename.startswith(PACKAGES)
    )
    return next(ours, "elsewhere")


class Calls(TorchFunctionMode):
    """Torch makes tensors of Python data out of a dispatch mode's sight, and on `meta` drops the values."""

    lowered_to = None

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is Tensor.new_tensor:
            func, args, kwargs = (
                torch.tensor,
                args[1:],
                {"dtype": args[0].dtype, "device": args[0].device} | kwargs,
            )
        if func in FROM_DATA and not isinstance(args[0], Tensor):
            return _from_data(func, args, kwargs)
        if func in (Tensor.__getitem__, Tensor.__setitem__) and isinstance(args[0], OnDevice):
            values = [v if isinstance(v, Tensor) else torch.tensor(v, dtype=args[0].dtype) for v in args[2:]]
            args = (args[0], _index(args[1]), *values)
        if self.lowered_to and func in LOWERED:
            args = tree_map_only(OnDevice, lambda tensor: tensor.to(self.lowered_to), args)
        return func(*args, **kwargs)

    @contextmanager
    def autocast(self, device_type, dtype):
        """Torch has none for `meta`. This one lowers the products and leaves the rest."""
        with mock.patch.object(self, "lowered_to", dtype if device_type == DEVICE.type else None):
            yield


def _from_data(func, args, kwargs):
    data = tree_map_only(OnDevice, Tensor.cpu, args)
    made = func(*data, **kwargs | {"device": CPU})
    return made.detach().to(kwargs.get("device") or CPU).requires_grad_(made.requires_grad)


def _index(index):
    if isinstance(index, tuple):
        return tuple(map(_index, index))
    return torch.as_tensor(np.array(index)) if isinstance(index, list | range | np.ndarray) else index


@contextmanager
def simulated_device(has_double=True):
    """`DEVICE` works within the block. Gives the count of the host's waits. Apple's GPUs have no double."""
    with (
        mock.patch.object(devices, "WITHOUT_DOUBLE", set() if has_double else {DEVICE.type}),
        Calls() as calls,
        Kernels() as kernels,
        mock.patch.object(torch, "autocast", calls.autocast),
        # Fused Adam goes by a list of device names, which has CUDA.
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
    ):
        yield kernels.waits
