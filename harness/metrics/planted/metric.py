"""`planted`: the share of a twin's map that lies on the mark which the twin is known to read."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from adapters import Probe, Undefined
from adapters.options import OptionError
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.planted.marks import LEAST_SIDE, Box, Kind, with_marks
from harness.metrics.planted.twins import (
    ROUNDS,
    Lesson,
    background_count,
    fingerprints,
    half_without,
    train_twin,
    twin_with,
)
from model_zoo import Classifier
from model_zoo.seeding import derive_seed, generator_for
from model_zoo.shapes import (
    Size,
    second_side,
    size_text,
)
from model_zoo.weights.files import State

PLANTED = "planted"


def _two_kinds(kinds: tuple[Kind, Kind]) -> tuple[Kind, Kind]:
    if kinds[0] == kinds[1]:
        raise ValueError("a twin could not tell its own mark from the other. Name two different kinds.")
    return kinds


Marks = Annotated[tuple[Kind, Kind], AfterValidator(_two_kinds)]
Rounds = Annotated[int, Field(ge=1, le=len(ROUNDS))]


def lessons(half: int, seed: int, *, marks: Marks, rounds: int) -> Iterator[Lesson]:
    """Those of a pair of twins, from the metric's options."""
    return (Lesson((marks[0], marks[1]), reads, half, rounds, seed) for reads in (0, 1))


def own_share(maps: tuple[Tensor, Tensor], boxes: tuple[Box, Box]) -> float:
    """The mean over both twins of the magnitude on the twin's own mark, as a share of that on both marks.

    Written as a difference, it is exactly 0.5 for two equal maps, and for maps that show neither mark.
    """

    def on_first(map_: Tensor) -> float:
        first, second = (float(map_[box].cpu().double().abs().sum()) for box in boxes)
        return first / (first + second) if first + second else 0.5

    return 0.5 + (on_first(maps[0]) - on_first(maps[1])) / 2


def _twin(model: Classifier, weights: Callable[[], State]) -> Classifier | Undefined:
    """A failure is returned, so that it is remembered like a twin."""
    try:
        return twin_with(model, weights())
    except Undefined as reason:
        return reason.with_traceback(None)


def _twins(case: Case, **options: Any) -> Iterator[Classifier]:
    """They are trained here, once for the model, unless a run has stored them."""
    model, stored, background = (
        case.model,
        case.context.stored_twin,
        case.probe.background(background_count(case.probe.size)),
    )
    content = derive_seed(*fingerprints(background).tolist())
    for lesson in lessons(half_without(case.image, background), case.probe.suite_seed, **options):
        weights = partial(stored, lesson) if stored else partial(train_twin, model, background, lesson)
        twin = model.derived(f"twin {lesson} {content}", partial(_twin, model, weights))
        if isinstance(twin, Undefined):
            raise Undefined(str(twin))
        yield twin


def _marked_probes(case: Case, marks: Marks, rounds: int) -> tuple[list[Probe], tuple[Box, Box]]:
    generator = generator_for(case.seed("marks"))
    # Both marks take the same form, so that the twins have the same target and differ in nothing else.
    form = int(torch.randint(2, (), generator=generator))
    image, boxes = with_marks(case.image, marks, (form, form), generator)
    probe = case.probe.beside(image[None], torch.full_like(case.probe.targets, form), case.probe.seeds)
    return [probe.with_model(twin) for twin in _twins(case, marks=marks, rounds=rounds)], boxes


def _check_size(_: dict[str, Any], size: Size) -> None:
    if second_side(size) < LEAST_SIDE:
        raise OptionError(
            "marks", f"two marks do not fit in {size_text(size)}. Use a dataset.size of {LEAST_SIDE} or more."
        )


@register_metric(
    PLANTED, title="Planted shortcut", family="Ground truth", better="higher", chance=0.5, uses=(),
    check=_check_size, workload=lambda *_: Workload(maps=2), across_models="value",
    reference="Zhou et al. 2022", needs_classes=True,
    meaning="Whether the map finds a mark that a copy of the model was trained to rely on.",
)  # fmt: skip
def planted(case: Case, *, marks: Marks = ("ink", "ruler"), rounds: Rounds = 3) -> float:
    """Whether the map would show a shortcut, on two copies of the model that each read one planted mark.

    The share of the map's magnitude on the copy's own mark, of that on both.
    """
    (first, second), boxes = case.shared(
        ("marked", *marks, rounds), lambda: _marked_probes(case, marks, rounds)
    )
    return own_share((case.explain(first)[0], case.explain(second)[0]), boxes)
