"""Images beside their saliency maps, as one Matplotlib figure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reports.content.cases import in_order_of_showing
from reports.content.panels import Chart
from reports.content.paper.gallery import case_lines, map_grid, map_key, maps_of
from reports.content.pictures import Scene
from reports.content.wording import listed
from reports.maps import resampled
from reports.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TILE = 1.7
"""The width of a picture, in inches. A volume's three planes have twice that."""


def plot_maps(
    images: Any, maps: Any, *, masks: Any = None, titles: Sequence[Any] | None = None, limit: int | None = 8
) -> "Figure":
    """Plot images down the page, each beside its maps.

    A map is laid over its image, yellow to red for the answer and blue against it, on a scale of its own.
    Volumes go across the page, each in three planes through the map's peak.

    Args:
        images: A tensor or array shaped (N, C, H, W), (N, H, W, C) or (N, H, W), in [0, 1] or of bytes.
            Other values, such as normalised ones, are stretched to fit. Volumes are shaped (N, C, D, H, W),
            and have maps shaped (N, D, H, W); their first channel is shown.
        maps: One map for each image, shaped (N, H, W), or (N, C, H, W) to be summed over its channels. Or a
            mapping of names to such maps. A single map shaped (H, W) goes with a single image.
        masks: Shaped like a map. Each is drawn as an outline.
        titles: A text for each image, such as its id or class.
        limit: Plot only so many of the first images, or all for None.

    Returns:
        A figure that pyplot does not manage. It shows as the last value of a notebook's cell, and
        `savefig` writes it to a file. Its `caption` says how to read it.

    Raises:
        ValueError: A shape is none of these, or the lengths differ.

    Example:
        >>> images, maps = np.random.rand(2, 3, 32, 32), np.random.randn(2, 32, 32)
        >>> figure = plot_maps(images, {"signed": maps, "absolute": abs(maps)}, titles=["left", "right"])
        >>> [name.get_text() for name in figure.axes[0].get_xticklabels()]
        ['Image', 'signed', 'absolute']
    """
    given = maps if isinstance(maps, Mapping) else {"map": maps}
    pictures, named = _array(images), {str(name): _array(value) for name, value in given.items()}
    if pictures.ndim < 4 and {value.ndim for value in named.values()} == {2}:  # A single image
        pictures = pictures[None]
    is_volume = pictures.ndim == 5 and pictures.size > 0
    pictures = pictures[:, 0] if is_volume else _channels_last(pictures)
    count, axes = len(pictures), "DHW" if is_volume else "HW"
    columns = {name: _one_each(value, count, axes, f'maps "{name}"') for name, value in named.items()}
    outlines = None if masks is None else _one_each(_array(masks), count, axes, "masks") != 0
    texts = [""] * count if titles is None else _texts(titles)
    if len(texts) != count:
        raise ValueError(f"There are {len(texts)} titles for {count} images. Give one for each.")
    shown = _shown(limit, count)
    scenes = [
        Scene(_as_bytes(pictures[row]), None if outlines is None else outlines[row], is_volume)
        for row in range(shown)
    ]
    finite = {name: [*np.nan_to_num(own[:shown], posinf=0, neginf=0)] for name, own in columns.items()}
    if is_volume:  # A coarse map must be cut at the same place as its volume.
        finite = {name: [resampled(map_, pictures.shape[1:]) for map_ in own] for name, own in finite.items()}
    return _figure(None, scenes, texts[:shown], finite, count)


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
    cohort = in_order_of_showing(run, model)
    ids = cohort if images is None else _among("image in its cohort", images, cohort)
    count, ids = len(ids), ids[: _shown(limit, len(ids)) if images is None else None]
    labels = None if explainers is None else _among("explainer", explainers, study.explainers)
    scenes = [scene for image in ids if (scene := Scene.of(run.maps, image))]
    if not ids or len(scenes) < len(ids):
        raise ValueError(f"{run!r} lacks the images to plot. Run the suite again to write its maps/ folder.")
    titles = [f"{image}\n{lines}" for image, lines in zip(ids, case_lines(run, model, ids), strict=True)]
    return _figure(model if run.has_model else None, scenes, titles, maps_of(run, model, ids, labels), count)


def _among(noun: str, chosen: Sequence[Any], known: Collection[str]) -> list[str]:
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
    """In RGB."""
    if images.size and images.ndim == 3:
        images = images[..., None]
    elif images.size and images.ndim == 4 and images.shape[1] in (1, 3):
        images = np.moveaxis(images, 1, -1)
    if images.size and images.ndim == 4 and images.shape[3] in (1, 3, 4):
        return np.broadcast_to(images[..., :3], (*images.shape[:3], 3))
    raise ValueError(
        f"images are shaped {images.shape}. "
        "Give (N, C, H, W) or (N, H, W, C) with 1 or 3 channels, (N, H, W), or (N, C, D, H, W)."
    )


def _one_each(values: NDArray, count: int, axes: str, name: str) -> NDArray:
    """A map or mask for each image, summed over any channels."""
    extra = values.ndim - len(axes)
    each = values[None] if extra == 0 else values.sum(1) if extra == 2 else values
    if each.ndim != 1 + len(axes) or len(each) != count or not each.size:
        shape = ", ".join([str(count), *axes])
        raise ValueError(f"{name} are shaped {values.shape}. Give ({shape}): one for each image.")
    return each


def _as_bytes(picture: NDArray) -> NDArray:
    values = np.nan_to_num(picture / (255 if picture.dtype == np.uint8 else 1), posinf=0, neginf=0)
    if values.min() < 0 or values.max() > 1:
        values = (values - values.min()) / (np.ptp(values) or 1)
    return (255 * values).round().astype(np.uint8)


def _figure(
    model: str | None,
    scenes: Sequence[Scene],
    titles: Sequence[str],
    maps: Mapping[str, Sequence[NDArray | None]],
    count: int,
) -> "Figure":
    from reports.render.drawing import figure_of  # Matplotlib is slow to import.

    share = f"{len(scenes)} of {count:,} images" * (len(scenes) < count)
    grid = map_grid(model, scenes, titles, maps)
    title = ": ".join(filter(None, [grid.title, share]))
    grid = replace(grid, title=title, tile_inches=TILE * (1 + scenes[0].is_volume))
    return figure_of(Chart("maps", map_key(scenes), [grid]))
