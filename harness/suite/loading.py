"""From a file or a mapping, its parents, its quick block and `--set`, to a suite."""

from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

from harness.refusal import Refusal
from harness.suite.merging import Layer, merge, without_dropped
from harness.suite.paths import anchored
from harness.suite.schema import Suite
from harness.suite.validation import refuse_idle_training_keys, refuse_unknown_keys, validate
from harness.suite.yaml_text import parse_yaml, read_yaml
from model_zoo.spelling import suggestion

Source = str | PathLike[str] | Mapping[str, Any]
Settings = Iterable[str] | Mapping[str, Any]


def shipped_suites() -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(str(files("suites"))).glob("*.yaml"))}


def place_of(source: Source) -> str:
    """What messages call the suite."""
    return "suite" if isinstance(source, Mapping) else str(source)


def load_suite(
    source: Source, *, quick: bool = False, settings: Settings = (), data: str | PathLike[str] | None = None
) -> Suite:
    place, here = place_of(source), Path.cwd()
    if isinstance(source, Mapping):
        layer = _with_parents(source, here, place, ())
    else:
        file = _find(str(source), here, "")
        layer = {"name": file.stem} | _read(file, ())
    overrides = [anchored(setting, here) for setting in _settings(settings)]
    if data is not None:
        overrides.append(anchored({"dataset": {"root": data}}, here))
    for override in overrides:
        layer = merge(layer, {key: value for key, value in override.items() if key == "quick"})
    block = layer.pop("quick", None)
    if isinstance(block, dict):
        refuse_unknown_keys(without_dropped(merge({}, block)), f"{place}: quick")
    plain = _overridden(layer, overrides)
    if quick and not isinstance(block, dict):
        raise Refusal(
            f"{place}: --quick needs a `quick` block, and this suite has none. Add one, or use --set."
        )
    layer = _overridden(merge(layer, block, revive=False), overrides) if quick else plain
    suite = validate({"name": "study"} | without_dropped(_without_absent(layer)), place)
    # A quick block may be a parent's, where the model did train.
    refuse_idle_training_keys(suite, plain, place)
    return suite


def _overridden(layer: Layer, overrides: list[Layer]) -> Layer:
    for override in overrides:
        layer = merge(layer, {key: value for key, value in override.items() if key != "quick"})
    return layer


def _without_absent(layer: Layer) -> Layer:
    """An `optional` model takes part once it is given weights to use or to start from."""

    def is_absent(model: Any) -> bool:
        return (
            isinstance(model, Mapping)
            and model.get("optional") is True
            and not {"init", "weights"} & {*model}
        )

    if not isinstance(models := layer.get("models"), dict):
        return layer
    return layer | {"models": {name: model for name, model in models.items() if not is_absent(model)}}


def _find(name: str, folder: Path, place: str) -> Path:
    path, shipped = Path(name).expanduser(), shipped_suites()
    if (folder / path).is_file():
        return (folder / path).resolve()
    if path.parent in (Path(), Path("suites")) and path.suffix in ("", ".yaml") and path.stem in shipped:
        return shipped[path.stem]
    raise Refusal(f"{place}{name}: no such file, and no shipped suite. {suggestion(path.stem, shipped)}")


def _read(file: Path, children: tuple[Path, ...]) -> Layer:
    if file in children:
        circle = " → ".join(link.name for link in (*children, file))
        raise Refusal(
            f"{children[-1]}: extends: the suite extends itself ({circle}). Rename it, or extend another."
        )
    content = read_yaml(file)
    if not isinstance(content, dict):
        raise Refusal(f"{file}: a suite is a mapping with the keys dataset, models, explainers and metrics.")
    return _with_parents(content, file.parent, str(file), (*children, file))


def _with_parents(content: Mapping[str, Any], folder: Path, place: str, children: tuple[Path, ...]) -> Layer:
    layer = anchored(content, folder)
    parent = layer.pop("extends", None)
    base = _read(_find(str(parent), folder, f"{place}: extends: "), children) if parent else {}
    return merge(base, layer)


def _settings(settings: Settings) -> Iterator[Layer]:
    """Each `a.b=value` as the layer {a: {b: value}}."""
    if not isinstance(settings, Mapping):
        pairs = [_split(text) for text in ([settings] if isinstance(settings, str) else settings)]
    else:
        pairs = list(settings.items())
    for key, value in pairs:
        for part in reversed(key.split(".")):
            value = {part: value}
        yield value


def _split(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key.strip() or not equals:
        raise Refusal(f"--set {text}: write KEY=VALUE, such as --set cohort.limit=20.")
    return key.strip(), parse_yaml(value, f"--set {key}")
