"""Images beside their saliency maps, as one Matplotlib figure."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reports.content.charts import KEY
from reports.content.panels import OUTLINE, blue_to_red, own_scale
from reports.content.wording import listed
from reports.run import Run
from reports.statistics.cohort import spread_over_classes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TILE = 1.7
"""The longer side of a picture, in inches."""


def plot_maps(
    images: Any, maps: Any, *, masks: Any = None, titles: Sequence[Any] | None = None, limit: int | None = 8
) -> "Figure":
    """Plot images down the page, each beside its maps.

    A map is laid over its image, red for the class and blue against it, on a scale of its own.

    Args:
        images: A tensor or array shaped (N, C, H, W), (N, H, W, C) or (N, H, W), in [0, 1] or of bytes.
            Other values, such as normalised ones, are stretched to fit.
        maps: One map for each image, shaped (N, H, W), or (N, C, H, W) to be summed over its channels. Or a
            mapping of names to such maps. A single map shaped (H, W) goes with a single image.
        masks: Shaped like a map. Each is drawn as an outline.
        titles: A text for each image, such as its id or class.
        limit: Plot only so many of the first images, or all for None.

    Returns:
        A figure that pyplot does not manage. It shows as the last value of a notebook's cell, and
        `savefig` writes it to a file.

    Raises:
        ValueError: A shape is none of these, or the lengths differ.

    Example:
        >>> images, maps = np.random.rand(2, 3, 32, 32), np.random.randn(2, 32, 32)
        >>> figure = plot_maps(images, {"signed": maps, "absolute": abs(maps)}, titles=["left", "right"])
        >>> len(figure.axes)
        6
    """
    given = maps if isinstance(maps, Mapping) else {"map": maps}
    pictures, named = _array(images), {str(name): _array(value) for name, value in given.items()}
    if pictures.ndim < 4 and {value.ndim for value in named.values()} == {2}:  # A single image
        pictures = pictures[None]
    pictures = _channels_last(pictures)
    count = len(pictures)
    columns = {name: _planes(value, count, f'maps "{name}"') for name, value in named.items()}
    outlines = [None] * count if masks is None else _planes(_array(masks), count, "masks")
    texts = [""] * count if titles is None else _texts(titles)
    if len(texts) != count:
        raise ValueError(f"There are {len(texts)} titles for {count} images. Give one for each.")
    return _figure(list(pictures[: _shown(limit, count)]), columns, outlines, texts, count)


def plot_run(
    run: Run,
    images: Sequence[str] | None,
    model: str | None,
    explainers: Sequence[str] | None,
    limit: int | None,
) -> "Figure":
    """See `Run.plot`."""
    study = run.study
    (model,) = _among("model", model or list(study.models)[:1], study.models)
    cohort = run.cohort[run.cohort["model"] == model]
    targets = dict(spread_over_classes(cohort, len(cohort))[["image", "target"]].to_numpy())
    ids = list(targets) if images is None else _among("image in its cohort", images, targets)
    count, ids = len(ids), ids[: _shown(limit, len(ids)) if images is None else None]
    usual = [label for label, explainer in study.explainers.items() if not explainer.is_control]
    labels = usual if explainers is None else _among("explainer", explainers, study.explainers)
    maps = {label: [run.maps.map(model, label, image) for image in ids] for label in labels}
    if explainers is None:
        maps = {label: found for label, found in maps.items() if any(map_ is not None for map_ in found)}
    pictures, masks = ([read(image) for image in ids] for read in (run.maps.thumbnail, run.maps.mask))
    if not ids or not all(pictures):
        raise ValueError(f"{run!r} lacks the images to plot. Run the suite again to write its maps/ folder.")
    titles = [f"{targets[image]} · {image}" for image in ids]
    return _figure([*map(np.asarray, pictures)], maps, [m and np.asarray(m) for m in masks], titles, count)


def _among(noun: str, chosen: Sequence[Any], known: Mapping[str, Any]) -> list[str]:
    names = _texts(chosen)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f'The run has no {noun} named "{unknown[0]}". It has {listed(known)}.')
    return names


def _shown(limit: int | None, count: int) -> int:
    if limit is not None and limit < 1:
        raise ValueError(f"limit is {limit}. Give at least 1, or None for all images.")
    return min(limit or count, count)


def _array(values: Any) -> NDArray:
    """Also of a tensor on any device, or a list of them, without importing torch."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray([*map(_array, values)] if isinstance(values, list | tuple) else values)


def _texts(values: Any) -> list[str]:
    """Of one value, or of a list, array or tensor of them."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return [str(values)] if np.isscalar(values) else [*map(str, values)]


def _channels_last(images: NDArray) -> NDArray:
    if images.size and images.ndim == 3:
        return images[..., None]
    if images.size and images.ndim == 4 and images.shape[1] in (1, 3):
        return np.moveaxis(images, 1, -1)
    if images.size and images.ndim == 4 and images.shape[3] in (1, 3, 4):
        return images[..., :3]
    raise ValueError(
        f"images are shaped {images.shape}. "
        "Give (N, C, H, W) or (N, H, W, C) with 1 or 3 channels, or (N, H, W)."
    )


def _planes(values: NDArray, count: int, name: str) -> NDArray:
    planes = values[None] if values.ndim == 2 else values.sum(1) if values.ndim == 4 else values
    if planes.ndim != 3 or len(planes) != count or not planes.size:
        raise ValueError(f"{name} are shaped {values.shape}. Give ({count}, H, W): one for each image.")
    return planes


def _unit_rgb(picture: NDArray) -> NDArray:
    values = np.nan_to_num(picture / (255 if picture.dtype == np.uint8 else 1), posinf=0, neginf=0)
    if values.min() < 0 or values.max() > 1:
        values = (values - values.min()) / (np.ptp(values) or 1)
    return np.broadcast_to(values, (*values.shape[:2], 3))


def _overlay(map_: NDArray) -> NDArray:
    """RGBA: transparent where the map is zero."""
    values = np.nan_to_num(map_.astype(float), posinf=0, neginf=0)
    values = (values / own_scale(values)).clip(-1, 1)
    return np.dstack([blue_to_red(np.sign(values)) / 255, 0.9 * abs(values)])


def _figure(
    pictures: list[NDArray], maps: Mapping[str, Any], masks: Any, titles: list[str], count: int
) -> "Figure":
    from reports.render import drawing  # Matplotlib is slow to import.

    rows, columns, shape = len(pictures), 1 + len(maps), np.array(pictures[0].shape[:2])
    tall, wide = np.maximum(TILE * shape / shape.max(), 1)
    width = columns * wide + 0.3
    caption = drawing.paragraph(KEY + f" These are {rows} of {count:,} images." * (rows < count), width - 0.2)
    with drawing.styled():
        size = width, rows * tall + 0.3 + drawing.LINE * (caption.count("\n") + 1)
        figure = drawing.NotebookFigure(figsize=size, layout="compressed")
        for row, line in enumerate(figure.subplots(rows, columns, squeeze=False)):
            rgb = _unit_rgb(pictures[row])
            extent = 0, rgb.shape[1], rgb.shape[0], 0
            line[0].imshow(rgb, extent=extent)
            line[0].set_ylabel(drawing.paragraph(drawing.label(titles[row], 80), tall))
            for axes, column in zip(line[1:], maps.values(), strict=True):
                axes.imshow(0.45 + 0.5 * rgb.mean(2), cmap="gray", vmin=0, vmax=1, extent=extent)
                if column[row] is None:
                    axes.text(0.5, 0.5, "no map", ha="center", transform=axes.transAxes)
                else:
                    axes.imshow(_overlay(column[row]), extent=extent)
            for axes, name in zip(line, ["image", *maps], strict=True):
                if masks[row] is not None and (inside := masks[row] != 0).any() and not inside.all():
                    colour = [np.divide(OUTLINE, 255)]
                    axes.contour(inside, [0.5], colors=colour, linewidths=0.9, extent=extent, origin="upper")
                axes.set(xticks=[], yticks=[], title="" if row else drawing.label(name, int(wide / 0.07)))
                axes.spines[:].set_visible(False)
        figure.supxlabel(caption, size=7, color="#444444")
    return figure
