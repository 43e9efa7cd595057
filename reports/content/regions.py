"""Known regions, in words."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

from reports.content.wording import counted, models_named
from reports.run import Run
from reports.schema import LESION


def regions_leant_on(run: Run, model: str) -> Iterator[str]:
    """Those of `dataset.regions`. The lesion is what a model should lean on."""
    for row in run.regions.to_dict("records"):
        if row["matters"] and row["model"] == model and row["region"] != LESION:
            yield (
                f'The model leans on the region "{row["region"]}": hiding it changes {row["changed"]:.0%} of '
                f"the predictions (an equal area elsewhere: {row['changed_elsewhere']:.0%}). If it is an "
                "artefact, that is a shortcut."
            )


def marked_regions(run: Run) -> Iterator[str]:
    for row in run.regions.to_dict("records"):
        name = "the masked lesion" if row["region"] == LESION else f'the region "{row["region"]}"'
        whose = models_named([row["model"]], run.study) if run.has_model else "the maps"
        if row["explained"]:
            share, area = row["evidence"], row["area"]
            yield f"Of the evidence of {whose}, {share:.0%} lies in {name}, on {area:.0%} of the area."
        if row["images"]:
            yield (_without_the_lesion if row["region"] == LESION else _without_a_region)(row, name, whose)
        elif run.has_model and run.study.dataset.task == "classification":
            yield f"Hiding {name} was not tested for {whose}: no image has room for an equal area beside it."
    if (
        ~run.regions["matters"] & (run.regions["region"] != LESION) & run.regions["p_adjusted"].notna()
    ).any():
        yield "Hiding would not show a slight effect, or a cue that also lies outside the region's mask."
    if ((run.regions["region"] == LESION) & (run.regions["accuracy_low"] > run.regions["commonest"])).any():
        yield (
            "A model that does better than a guess without the lesion reads its surroundings. Those may hold "
            "a shortcut, but also the lesion's rim and size."
        )


def _without_a_region(row: dict[Any, Any], name: str, whose: str) -> str:
    if not isfinite(row["p_adjusted"]):
        outcome = "That is too few to test."
    else:
        outcome = f"The model is {'' if row['matters'] else 'not '}shown to lean on it."
    return (
        f"Hiding {name} in {counted(row['images'], 'test image')} changes {row['changed']:.0%} of the "
        f"predictions of {whose}, and moves their probability by {row['moved']:.2f}; hiding an equal area "
        f"elsewhere, {row['changed_elsewhere']:.0%} and {row['moved_elsewhere']:.2f}. {outcome}"
    )


def _without_the_lesion(row: dict[Any, Any], name: str, whose: str) -> str:
    low, high = row["accuracy_low"], row["accuracy_high"]
    interval = f" (95% interval {low:.0%} to {high:.0%})" if isfinite(low) else ""
    guess = f" Always naming the commonest class gives {row['commonest']:.0%}." * (row["commonest"] < 1)
    return (
        f"Without {name}, {whose} is right on {row['accuracy_without']:.0%} of "
        f"{counted(row['images'], 'test image')}{interval}; with it on {row['accuracy']:.0%}, and without an "
        f"equal area elsewhere on {row['accuracy_elsewhere']:.0%}.{guess}"
    )
