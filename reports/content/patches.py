"""Decisive patches in words and pictures: what is suspect, what was looked for, and each class's sheet."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from reports.content.panels import Chart, ImageGrid
from reports.content.wording import classes_named, models_named, sampling_unit
from reports.run import Run
from reports.statistics.intervals import MIN_GROUPS
from reports.statistics.patches import DECISIVE

ON_A_ROW = 12
MEANING = (
    "A patch is the twentieth of an image on which the model leans most. It is pasted into images of other "
    "classes, and flips one if the model then predicts the patch's class."
)
ASK = (
    "Look at the sheet of patches. Ink, a ruler, a tag or a tube there means that the model uses a shortcut; "
    "a true small finding is decisive too."
)
UNSEEN = (
    "This would not show a cue that is spread over the image, such as a scanner's noise or tint, one on "
    "only a few images of a class, or one that the test images lack. A mark that sways the model only now "
    "and then is not suspect either, but may stand out on the sheet of patches."
)


def suspect_patches(run: Run, model: str | None = None) -> Iterator[str]:
    """A sentence for each class with suspect patches, of one model or of all."""
    for (key, name), clusters in _of(run, model).groupby(["model", "class"], sort=False):
        if len(suspects := clusters[clusters["suspect"]]):
            count = suspects["patches"].sum()
            flipped, chance = (
                suspects["patches"] @ suspects[c] / count for c in ("flipped", "flipped_by_chance")
            )
            yield (
                f"A small patch decides {name} for {models_named([key], run.study)}: {count} of its "
                f"{clusters['patches'].sum()} patches, pasted into other images, make {flipped:.0%} of them "
                f"{name} (random patches: {chance:.0%})."
            )


def no_suspect_patches(run: Run) -> Iterator[str]:
    """What was looked for, in vain, and what could not be."""
    if run.has_model and run.study.patches != "examined":
        yield {
            "off": "Decisive patches were not looked for, so ink, a ruler or a tag would go unnoticed.",
            "not_applicable": "Decisive patches do not apply here: there is no class for a patch to flip.",
        }[run.study.patches]
        return
    cleared = False
    for model in run.study.models if run.has_model else ():
        clusters, whose = _of(run, model), models_named([model], run.study)
        tested = clusters.dropna(subset="p_adjusted")
        if len(tested) and not tested["suspect"].any():
            cleared, closest = True, next(_most_decisive_first(tested))
            yield (
                f"No small patch is shown to decide a class for {whose}: of "
                f"{tested['patches'].sum()} patches pasted into other images, no cluster is "
                f"shown to flip {DECISIVE:.0%} more of them than random patches do. The closest is of "
                f"{closest['class']}, with {closest['flipped']:.0%} against "
                f"{closest['flipped_by_chance']:.0%}."
            )
        left_out = {*tested["class"], *run.hidden_classes}
        if untested := [name for name in run.study.dataset.classes if name not in left_out]:
            yield (
                f"Patches were not tested for {classes_named(untested)} of {whose}. That takes {MIN_GROUPS} "
                f"{sampling_unit(run, plural=True)} predicted as the class, and others that are not; of many "
                "classes, only the commonest are tested."
            )
    if cleared:
        yield UNSEEN


def sheet(run: Run, model: str, suspects_only: bool = False) -> ImageGrid | None:
    """A row for each cluster of each class, the suspects first. None if there is no picture."""
    clusters = _of(run, model)
    rows = [
        (_row_name(cluster), pictures[:ON_A_ROW])
        for cluster in _most_decisive_first(clusters[clusters["suspect"]] if suspects_only else clusters)
        if (pictures := run.patch_pictures(model, cluster["class"], cluster["cluster"]))
    ]
    if not rows:
        return None
    width = max(len(pictures) for _, pictures in rows)
    tiles = [[*pictures, *[None] * (width - len(pictures))] for _, pictures in rows]
    return ImageGrid(model, model, [name for name, _ in rows], [""] * width, tiles)


def sheets(run: Run) -> Iterator[Chart[ImageGrid]]:
    caption = (
        f"Decisive patches. {MEANING} A row is a cluster of patches that look alike, with the share of "
        "images that they flip, and that random patches do."
    )
    for model in run.study.models:
        if panel := sheet(run, model):
            yield Chart(f"patches-{model}", caption, [panel])


def _of(run: Run, model: str | None) -> pd.DataFrame:
    clusters = run.patch_clusters
    return clusters if model is None else clusters[clusters["model"] == model]


def _most_decisive_first(clusters: pd.DataFrame) -> Iterator[dict[Any, Any]]:
    ranked = clusters.assign(excess=clusters["flipped"] - clusters["flipped_by_chance"])
    return iter(ranked.sort_values(["suspect", "excess"], ascending=False).to_dict("records"))


def _row_name(cluster: dict[Any, Any]) -> str:
    return (
        "suspect: " * cluster["suspect"]
        + f"{cluster['class']}, cluster {cluster['cluster']}\n"
        + f"flips {cluster['flipped']:.0%} (random: {cluster['flipped_by_chance']:.0%})"
    )
