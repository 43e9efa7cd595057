"""How each model was read, in words: for the terminal before any long work, and for run.json."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import TextWrapper, shorten
from typing import Any

from harness.stages.models import Facts, Model
from model_zoo.inspection.description import scaling

WIDTH = 100
CLASSES_WIDTH = 80
TARGETS = {
    "predicted": "a class's logits, summed where the model predicts that class in the unchanged image",
    "mask": "a class's logits, summed where the mask has that class",
}


def replicates_by_model(models: Sequence[Model]) -> dict[str, list[Model]]:
    return {name: list(replicates) for name, replicates in groupby(models, lambda model: model.name)}


def how_it_was_read(replicates: Sequence[Model], facts: Facts, device: str) -> dict[str, Any]:
    """Of one model, from the `first_facts` or the final `facts` of its first replicate."""
    model = replicates[0]
    if not model.has_network:
        return {}
    dataset, card = model.data.dataset, facts.card
    encoding = facts.description["preprocessing"].replace(scaling(card), scaling(card, dataset.value_range))
    return facts.description | {
        "preprocessing": f"{dataset.preparation}; {encoding}",
        "weights": "; ".join(dict.fromkeys(map(_weights, replicates))),
        "device": device,
        "inapplicable": model.inapplicable,
    }


def _weights(model: Model) -> str:
    given = model.first_facts.description["weights"]
    if not model.origin.trains:
        return given + (
            f', tested where "{model.origin.fold[0]}" is {model.replicate}' if model.origin.fold else ""
        )
    start = given if isinstance(model.origin.source, Path) else model.pretraining or "scratch"
    return f"trained here, from {start}"


def summary(models: Sequence[Model], device: str) -> Iterator[str]:
    """A few lines for each model."""
    for name, replicates in replicates_by_model(models).items():
        model, classes = replicates[0], replicates[0].data.dataset.classes
        if not (read := how_it_was_read(replicates, model.first_facts, device)):
            continue
        shown = shorten(", ".join(classes), CLASSES_WIDTH, placeholder=f" … ({len(classes)} in all)")
        skipped: dict[str, list[str]] = {}
        for label, reason in read["inapplicable"].items():
            skipped.setdefault(reason, []).append(label)
        linked = f"; link {read['link']}; classes in this order: {shown}" * bool(read["link"])
        lines = {
            "input": read["preprocessing"],
            "output": read["output"] + linked,
            "target": TARGETS[model.suite.cohort.region] if model.data.dataset.task == "segmentation" else "",
            "layers": "; ".join(f"{role} {layer}" for role, layer in read["layers"].items()) or "none found",
            "weights": read["weights"],
            "skipped": "; ".join(f"{', '.join(labels)} ({reason})" for reason, labels in skipped.items()),
        }
        count = f", {len(replicates)} replicates" * (len(replicates) > 1)
        yield f"{name}: {model.spec.title or model.first_facts.title}{count}, on {device}"
        for topic, text in lines.items():
            yield from TextWrapper(
                WIDTH, f"  {topic:<8}", " " * 10, break_long_words=False, break_on_hyphens=False
            ).wrap(text)
