"""Logits of images that each differ from the one before in a small box (Nakandala et al., SIGMOD 2019).

A change spreads only as far as the windows above it reach. So each step computes a patch around the change,
and reads what lies beside that from a canvas that holds its input as it was for the image before.
"""

import math
from copy import copy
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, fx, nn

from model_zoo.architectures.bcos import PaddedAverage, UncentredNorm
from model_zoo.fast.fusing import POINTWISE, Fused
from model_zoo.fast.joining import joined_channels
from model_zoo.fast.steps import Affine, Step
from model_zoo.graph import SUMS, module_of

Corners = NDArray[np.int64]
"""A row and a column for each image."""
ELEMENTWISE = (Affine, UncentredNorm, nn.Identity, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.GELU)
BATCH_GAIN = 3
SMALL_SIDE, WHOLE_AREA = 1 / 3, 0.8


class Patches(NamedTuple):
    values: Tensor
    corners: Corners
    whole: Corners
    """The height and width of the map that they lie in."""

    @property
    def ends(self) -> Corners:
        return self.corners + self.values.shape[2:]


class Canvas:
    def __init__(self, padding: int, fill: float) -> None:
        self.padding, self.fill = padding, fill
        self._padded = self._inner = torch.empty(0)

    def paint(self, image: Tensor) -> None:
        if self._inner.shape != image.shape:
            (channels, height, width), p = image.shape, self.padding
            self._padded = image.new_full((height + 2 * p, width + 2 * p, channels), self.fill).permute(
                2, 0, 1
            )
            self._inner = self._padded[:, p : p + height, p : p + width]
        self._inner.copy_(image)

    def read(self, patches: Patches, corners: Corners, size: Corners) -> Tensor:
        """Each image's window, in padded coordinates, once its patch is on the canvas."""
        (height, width), (down, across) = patches.values.shape[2:], size.tolist()
        windows = patches.values.new_empty(len(corners), down, across, len(self._padded)).permute(0, 3, 1, 2)
        for patch, window, (top, left), (row, column) in zip(
            patches.values, windows, patches.corners.tolist(), corners.tolist(), strict=True
        ):
            self._inner[:, top : top + height, left : left + width] = patch
            window.copy_(self._padded[:, row : row + down, column : column + across])
        return windows


class Incremental(fx.Interpreter):
    """Call it with one batch of encoded images after another."""

    def __init__(self, network: Fused, most: int = 8) -> None:
        """`most` images go in a whole pass. A batch may be `BATCH_GAIN` times that, as patches are small."""
        super().__init__(network.rest)
        self.network, self.rest, self.most = network, network.rest, most
        self._canvases: dict[tuple[fx.Node, Any], Canvas] = {}
        self._last: Tensor | None = None
        self._is_painted = False

    def __call__(self, images: Tensor) -> Tensor:
        if self._last is not None and self._last.shape != images.shape[1:]:
            self._canvases, self._last = {}, None
        last, was_painted, self._is_painted = self._last, self._is_painted, False
        starts, ends = np.stack(list(map(_changed_box, [last, *images], images)), axis=1)
        is_small = (ends - starts <= SMALL_SIDE * np.array(images.shape[2:])).all(1)
        self._last = images[-1].clone()
        if is_small.mean() < 0.6:
            return torch.cat(
                [self.network(part) for part in images.tensor_split(-(-len(images) // self.most))]
            )
        is_small[0] &= was_painted
        outputs = []
        for small, run in groupby(range(len(images)), is_small.__getitem__):
            rows = slice((positions := list(run))[0], positions[-1] + 1)
            outputs.append(self.run(_cut(images[rows], starts[rows], ends[rows]) if small else images[rows]))
        self._is_painted = True
        return self.network.logits(torch.cat(outputs))

    def run_node(self, node: fx.Node) -> Any:
        if node.op == "placeholder":
            return self._module(node, self.network.stem, next(self.args_iter))
        inputs, module = (
            {source: self.env[source] for source in node.all_input_nodes},
            module_of(self.rest, node),
        )
        if module is not None and len(node.args) == 1 == len(inputs) and not node.kwargs:
            return self._module(node, module, *inputs.values())
        is_local = joined_channels(node) or node.target in SUMS
        if is_local and _alike(list(inputs.values())):
            return self._joined(node, inputs)
        return self._apply(
            node, {source: self._whole(node, source, value) for source, value in inputs.items()}
        )

    def _module(self, node: fx.Node, module: nn.Module, x: Any) -> Any:
        window, stride, padding = _reach(module) or (0, 0, 0)
        if (window, stride, padding) == POINTWISE:
            return x._replace(values=module(x.values)) if isinstance(x, Patches) else module(x)
        fill = -math.inf if isinstance(module, nn.MaxPool2d) else 0
        canvas = self._canvases.setdefault((node, None), Canvas(padding, fill))
        if isinstance(x, Patches) and window:
            whole = (x.whole + 2 * padding - window) // stride + 1
            starts = -((window - 1 - padding - x.corners) // stride)
            if box := _common(starts, (x.ends - 1 + padding) // stride + 1, whole):
                bare = copy(module)
                bare.padding = 0  # type: ignore[assignment]
                windows = canvas.read(x, box[0] * stride, (box[1] - 1) * stride + window)
                return Patches(bare(windows), box[0], whole)
        return module(self._whole(node, None, x))

    def _joined(self, node: fx.Node, inputs: dict[fx.Node, Patches]) -> Any:
        parts = list(inputs.values())
        starts, ends = np.min([p.corners for p in parts], 0), np.max([p.ends for p in parts], 0)
        if (box := _common(starts, ends, parts[0].whole)) is None:
            return self._apply(node, {source: self._whole(node, source, p) for source, p in inputs.items()})
        windows = {source: self._canvases[node, source].read(p, *box) for source, p in inputs.items()}
        sources = joined_channels(node)
        values = (
            torch.cat([windows[source] for source in sources], 1) if sources else self._apply(node, windows)
        )
        return Patches(values, box[0], parts[0].whole)

    def _whole(self, node: fx.Node, source: Any, x: Any) -> Any:
        canvas = self._canvases.setdefault((node, source), Canvas(0, 0))
        if isinstance(x, Patches):
            return canvas.read(x, np.full_like(x.corners, canvas.padding), x.whole)
        if isinstance(x, Tensor) and x.ndim == 4:
            canvas.paint(x[-1])
        return x

    def _apply(self, node: fx.Node, inputs: dict[fx.Node, Any]) -> Any:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), inputs.__getitem__)
        return getattr(self, node.op)(node.target, args, kwargs)


@torch.no_grad()
def can_follow(network: Fused, example: Tensor) -> bool:
    """Whether small changes to the first of these encoded images gives the logits of whole passes."""
    images = example[:1].repeat(4, 1, 1, 1)
    for step, corner in enumerate((0, example.shape[-1] // 2, example.shape[-1] - 4), 1):
        images[step:, :, corner : corner + 4, corner : corner + 4] += 4
    try:
        found, expected = Incremental(network)(images), network(images)
    except Exception:
        return False
    change, rounding = (expected - expected[0]).abs().max(), 1e-5 * expected.abs().max()
    return bool((found - expected).abs().max() <= 0.01 * change + rounding)


def _reach(module: Any) -> tuple[int, int, int] | None:
    """The window, stride and padding of a step that reads only nearby places."""
    if isinstance(module, ELEMENTWISE):
        return POINTWISE
    if isinstance(module, Step):
        return module.reach
    if type(module) in (nn.MaxPool2d, nn.AvgPool2d, PaddedAverage):
        reach = module.kernel_size, module.stride, module.padding
        is_usual = getattr(module, "count_include_pad", True) and getattr(module, "dilation", 1) == 1
        return reach if is_usual and not module.ceil_mode and {*map(type, reach)} == {int} else None
    return None


def _alike(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(v, Patches) and (v.whole == values[0].whole).all() for v in values)


def _common(starts: Corners, ends: Corners, whole: Corners) -> tuple[Corners, Corners] | None:
    """The corners and the one size of boxes that cover these, unless they are most of the map."""
    starts = starts.clip(min=0)
    size = (np.minimum(ends, whole) - starts).max(0).clip(min=1)
    return (np.minimum(starts, whole - size), size) if size.prod() < WHOLE_AREA * whole.prod() else None


def _changed_box(before: Tensor | None, after: Tensor) -> Corners:
    """Its corner and its end."""
    if before is None:
        return np.array([(0, 0), after.shape[1:]])
    differs = np.not_equal(*(image.permute(1, 2, 0).numpy() for image in (before, after)))
    rows = np.flatnonzero(differs.any((1, 2)))
    if not len(rows):
        return np.zeros((2, 2), dtype=int)
    columns = np.flatnonzero(differs[rows[0] : rows[-1] + 1].any(0).any(1))
    return np.array([(rows[0], columns[0]), (rows[-1] + 1, columns[-1] + 1)])


def _cut(images: Tensor, starts: Corners, ends: Corners) -> Patches:
    whole = np.array(images.shape[2:])
    corners, (height, width) = _common(starts, ends, whole) or (0 * starts, whole)
    cuts = [
        x[:, top : top + height, left : left + width] for x, (top, left) in zip(images, corners, strict=True)
    ]
    return Patches(torch.stack(cuts).contiguous(memory_format=torch.channels_last), corners, whole)
