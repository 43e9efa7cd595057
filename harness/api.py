"""The harness from Python. Heavy libraries are imported when a function is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from harness.refusal import Refusal, refusing

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from matplotlib.figure import Figure
    from pandas import DataFrame
    from torch import Tensor, nn

    from harness.evaluation.live import LiveModel
    from harness.planning import Plan
    from harness.study.opening import PathName
    from harness.suite.loading import Settings, Source
    from model_zoo.card import Link
    from model_zoo.target import Task
    from reports import Run


def classifier(
    network: nn.Module,
    mean: Sequence[float] | float = 0.0,
    std: Sequence[float] | float = 1.0,
    *,
    classes: Sequence[str] | None = None,
    link: Link | None = None,
    layers: Mapping[str, Any] | None = None,
    task: Task = "classification",
    value_range: tuple[float, float] | str | None = None,
) -> LiveModel:
    """Tell the harness what it cannot see in a network: above all, how its input is normalised.

    The network is not copied, so later training shows in later calls. Each call leaves its mode, gradients,
    hooks, device and memory format as they were.

    Args:
        network: A module from images to logits or probabilities.
        mean: What is subtracted from images in [0, 1] before the network reads them, for each channel or all.
        std: What they are then divided by.
        classes: Their names, in the order of the logits. By default, their indices.
        link: `softmax` or `sigmoid`. By default the sigmoid for one logit or several findings an image.
        layers: Module names by role (`features`, `middle`, `pooled`, `blocks`), in place of those found.
        task: `classification`; `regression`, for a measurement or a grade; or `segmentation`, whose first
            class is the background.
        value_range: For images that are handed over on the network's own scale: the values of black and
            white, such as `(-1, 1)`, or `"zscore"`. Nothing is clipped. It replaces `mean` and `std`.

    Returns:
        A model for `explain`, `score` and `evaluate`. Called on images in [0, 1], it gives logits.

    Example:
        >>> model = harness.classifier(network, mean=0.5, std=0.25, classes=["benign", "malignant"])
        >>> model(images).shape
        torch.Size([12, 2])
    """
    from harness.evaluation.live import LiveModel

    return LiveModel(network, mean, std, classes, link, layers, task, value_range)


def explain(
    explainer: Any,
    model: nn.Module,
    images: Any,
    targets: Any = None,
    *,
    regions: Any = None,
    normalised: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
    **options: Any,
) -> Tensor:
    """Make saliency maps.

    Args:
        explainer: A name from `harness list explainers`, or a function as in `evaluate`.
        model: From `classifier`, or a bare module, which reads the images as they are.
        images: A tensor or array, (N, C, H, W) or for volumes (N, C, D, H, W), in [0, 1] or of bytes.
        targets: The class to explain in each image, or one for all, by index or name. By default the
            predicted; in a segmentation, the largest beside the background.
        regions: For a segmentation, a mask for each image, over which the class's logits are summed. By
            default, the pixels where the model predicts the class.
        normalised: Whether the images have been through the model's `mean` and `std` already.
        seed: With an image's pixels, it decides every random draw for that image.
        batch_size: Images a pass. It changes only speed and memory.
        **options: The explainer's options.

    Returns:
        One map for each image, shaped (N, H, W) or (N, D, H, W), on the images' device.

    Raises:
        Refusal: The input is bad, or the explainer does not apply to the model.

    Example:
        >>> harness.explain("integrated_gradients", network, images, targets=labels, steps=8).shape
        torch.Size([12, 16, 16])
    """
    from harness.evaluation import calls

    return calls.explain(
        explainer, model, images, targets, options, regions=regions, normalised=normalised, seed=seed,
        batch_size=batch_size,
    )  # fmt: skip


def score(
    metric: Any,
    maps: Any = None,
    *,
    model: nn.Module | None = None,
    images: Any = None,
    targets: Any = None,
    regions: Any = None,
    masks: Any = None,
    explainer: Any = None,
    explainer_options: Mapping[str, Any] | None = None,
    normalised: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
    **options: Any,
) -> DataFrame:
    """Score saliency maps with one metric.

    Args:
        metric: A name from `harness list metrics`, or a Quantus metric object.
        maps: One for each image, shaped (N, H, W) or (N, D, H, W), with or without channels. Without them,
            the `explainer` makes them.
        model: As in `explain`. Localisation and complexity metrics need none.
        images: As in `explain`.
        targets: The class that each map explains. By default the predicted.
        regions: For a segmentation, as in `explain`.
        masks: One for each image, shaped (N, H, W) or (N, D, H, W), and 0 outside the region.
        explainer: What made the maps, for a metric that explains changed images or models.
        explainer_options: Its options.
        normalised: Whether the images have been through the model's `mean` and `std` already.
        seed: With an image's pixels, it decides every random draw for that image.
        batch_size: Images a pass. It changes only speed and memory.
        **options: The metric's options.

    Returns:
        A row for each image, with its position `image`, its `value`, and its `status`: `ok`, or the reason
        why the value is NaN.

    Raises:
        Refusal: The input is bad, or lacks what the metric needs.

    Example:
        >>> harness.score("pointing_game", masks.float(), masks=masks)["value"].mean().item()
        1.0
    """
    from harness.evaluation import calls

    return calls.score(
        metric, maps, options, model=model, images=images, targets=targets, masks=masks, explainer=explainer,
        explainer_options=explainer_options or {}, normalised=normalised, seed=seed, batch_size=batch_size,
        regions=regions,
    )  # fmt: skip


def evaluate(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    masks: Any = None,
    regions: Mapping[str, Any] | None = None,
    groups: Any = None,
    ids: Any = None,
    explainers: Any = None,
    metrics: Any = None,
    cohort: Mapping[str, Any] | None = None,
    controls: bool = True,
    patches: bool = True,
    precision: str = "full",
    normalised: bool = False,
    seed: int = 0,
    name: str = "evaluation",
    out: PathName | None = None,
    device: str | None = None,
    batch_size: int | None = None,
) -> Run:
    """Explain and score a model on labelled images, with all the statistics and findings of a run.

    Args:
        model: As in `explain`. A mapping of names to models compares them, and a list holds the replicates of
            one. None scores finished maps alone.
        images: As in `explain`; or a `Dataset`, `DataLoader` or iterable of (image, label), or of mappings
            with `image`, `label` and perhaps `mask`. A shuffling loader is read in its data set's order.
        labels: Each image's class by index or name, or for several findings a row of 0 and 1. For a
            regression, its value. A segmentation has `masks` instead, with each pixel's class.
        masks: One for each image, 0 outside the region. In a list, None stands for no mask.
        regions: Further masks by name, such as of ink. The run tells what hiding each does.
        groups: Each image's patient. Intervals and tests then sample patients, not images.
        ids: Each image's name in the tables. By default its position.
        explainers: As in a suite; by default the standard ones. One may also be an array of finished maps, a
            function of a probe, or a function of (network, inputs, targets), which gets the bare network and
            normalised tensors. A Quantus `explain_func` gets arrays.
        metrics: As in a suite; by default the standard ones. One may also be a Quantus metric object. An
            empty list makes maps only.
        cohort: Which images are explained, as in a suite.
        controls: Whether maps that never saw the model are scored too.
        patches: Whether to look for small patches that decide a class, as ink or a tag would.
        precision: `full`, or `screening` for fewer samples.
        normalised: Whether the images have been through the model's `mean` and `std` already.
        seed: The suite's seed.
        name: The study's name.
        out: A folder for the run. Called again, it computes only what is new. Without it, nothing is written.
        device: By default, the model's.
        batch_size: Images a pass. It changes only speed and memory.

    Returns:
        The run, which shows itself in Jupyter.

    Raises:
        Refusal: The input is bad. This comes before any long work.

    Example:
        >>> run = harness.evaluate(network, images, labels, masks=masks, explainers=["gradient", "gradcam"])
        >>> run.verdict["explainer"].tolist()
        ['gradient', 'gradcam']
    """
    arguments = locals()
    from harness.evaluation.live import in_python_terms
    from harness.runner import run_study
    from harness.study.from_python import live_study

    try:
        with live_study(**arguments) as study:
            return run_study(study)
    except Refusal as refusal:
        refusal.args = (in_python_terms(refusal),)
        raise


def plot(images: Any, maps: Any, **options: Any) -> Figure:
    """Plot images down the page, each beside its maps.

    Args:
        images: A tensor or array, in [0, 1] or of bytes.
        maps: One for each image, or a mapping of explainers' names to such maps.
        **options: Those of `reports.plot_maps`, such as `masks` and `titles`.

    Returns:
        A figure, which shows as the last value of a notebook's cell.

    Example:
        >>> maps = {name: harness.explain(name, network, images[:2]) for name in ("gradient", "gradcam")}
        >>> figure = harness.plot(images[:2], maps, masks=masks[:2])
    """
    from reports import plot_maps

    with refusing("plot"):
        return plot_maps(images, maps, **options)


class CommandOptions(TypedDict, total=False):
    data: PathName | None
    out: PathName | None
    quick: bool
    set: Settings
    device: str | None
    batch_size: int | None
    workers: int | None
    scheduler: str | None


def run(suite: Source, **options: Unpack[CommandOptions]) -> Run:
    """Train what is missing, score, and write the reports. Run again, it does only what is new.

    Args:
        suite: A path, the name of a shipped suite, or a mapping with a suite's keys.
        **options: The command line's: `data`, `out`, `quick`, `set`, `device`, `batch_size`, `workers` and
            `scheduler`. `set` takes `KEY=VALUE` texts or a mapping.

    Returns:
        The finished run.

    Raises:
        Refusal: The input is bad.

    Example:
        >>> harness.run(suite, set={"cohort.limit": 2}).summary["images"].max().item()
        2
    """
    from harness.runner import run_study
    from harness.study import open_study

    with open_study(suite, **options) as study:
        return run_study(study)


def plan(suite: Source, **options: Unpack[CommandOptions]) -> Plan:
    """Check the suite, data and weights, and estimate the work left. Changes nothing.

    Args:
        suite: As in `run`.
        **options: As in `run`.

    Returns:
        The plan, to print.

    Raises:
        Refusal: The input is bad.

    Example:
        >>> harness.plan(suite, out="new").steps[0].work
        'Decode 30 images'
    """
    from harness.planning import plan_study
    from harness.study import open_study

    with open_study(suite, **options) as study:
        return plan_study(study)
