"""Where each model's weights come from, and so in which order the models train."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from harness.refusal import Refusal
from harness.suite.paths import NOT_FILES
from harness.suite.schema import Suite
from model_zoo.architectures.lookup import HUB
from model_zoo.spelling import suggestion


@dataclass(frozen=True)
class Origin:
    trains: bool
    source: str | Path | None = None
    """A file, or a name such as imagenet."""
    parent: str | None = None


def origins(suite: Suite, place: str) -> dict[str, Origin]:
    found = {name: _origin(suite, name, place) for name in suite.models}
    parents = {name: [origin.parent] if origin.parent else [] for name, origin in found.items()}
    try:
        return {name: found[name] for name in TopologicalSorter(parents).static_order()}
    except CycleError as error:
        circle = error.args[1]
        raise Refusal(
            f"{place}: models.{circle[0]}.init: these start from each other ({' → '.join(circle)}). "
            "Start one from scratch, imagenet or a file."
        ) from None


def _origin(suite: Suite, name: str, place: str) -> Origin:
    spec = suite.models[name]
    source, trains = spec.init or spec.weights, spec.init is not None
    if source is None or source in NOT_FILES or source.startswith(HUB):
        return Origin(trains, source)
    if trains and source in suite.models:
        return Origin(trains, parent=source)
    if not Path(source).is_absolute():
        hint = suggestion(source, [*NOT_FILES, *suite.models])
        raise Refusal(
            f'{place}: models.{name}.init: "{source}" is no model of this suite and no file. {hint}'
        )
    if not Path(source).is_file():
        raise Refusal(f"{place}: models.{name}.{'init' if trains else 'weights'}: {source} does not exist.")
    return Origin(trains, Path(source))
