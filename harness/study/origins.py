"""Where the weights of each model and replicate come from, and so in which order they train."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from harness.data import Dataset
from harness.refusal import Refusal
from harness.suite.paths import NOT_FILES
from harness.suite.schema import ModelSpec, Suite
from harness.suite.standard import NO_MODEL
from model_zoo import Classifier
from model_zoo.architectures.lookup import HUB
from model_zoo.building import absent_classifier
from model_zoo.spelling import suggestion

FOLD_COLUMN = re.compile(r"(k|cv|val|test)?[ _-]?fold[ _-]?(id|no|index|number)?", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """Of one network: a model of the suite, or one of its replicates."""

    model: str
    replicate: str = ""
    trains: bool = False
    seed: int = 0
    source: str | Path | Classifier | None = None
    """A file, a name such as imagenet, or a classifier that is ready."""
    parent: tuple[str, str] | None = None
    """The model and replicate that it starts from."""
    fold: tuple[str, str] | None = None
    """The column, and its value for this replicate's own test images."""


def no_model(dataset: Dataset) -> Origin:
    """For finished maps that are scored without the model that made them."""
    return Origin(NO_MODEL, source=absent_classifier(dataset.classes, dataset.size))


def origins(suite: Suite, place: str) -> list[Origin]:
    parents = {name: [spec.init] if _has_parent(spec, suite) else [] for name, spec in suite.models.items()}
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        circle = error.args[1]
        raise Refusal(
            f"{place}: models.{circle[0]}.init: these start from each other ({' → '.join(circle)}). "
            "Start one from scratch, imagenet or a file."
        ) from None
    found: list[Origin] = []
    for name in map(str, order):
        found += _replicates(suite, name, found, f"{place}: models.{name}")
    return found


def _has_parent(spec: ModelSpec, suite: Suite) -> bool:
    return spec.init in suite.models and spec.init not in NOT_FILES


def _replicates(suite: Suite, name: str, earlier: list[Origin], place: str) -> list[Origin]:
    spec = suite.models[name]
    one = Origin(name, trains=spec.init is not None, seed=suite.seed if spec.seed is None else spec.seed)
    if isinstance(spec.weights, tuple | dict):
        files = spec.weights if isinstance(spec.weights, dict) else dict(enumerate(spec.weights))
        return [
            replace(one, replicate=str(k), source=_source(file, suite, f"{place}.weights"))
            for k, file in files.items()
        ]
    seeded = [replace(one, replicate=str(seed), seed=seed) for seed in spec.seeds or ()]
    if not _has_parent(spec, suite):
        source = _source(spec.init or spec.weights, suite, f"{place}.{'init' if spec.init else 'weights'}")
        return [replace(origin, source=source) for origin in seeded or [one]]
    starts = [origin for origin in earlier if origin.model == spec.init]
    if len(starts) == 1:
        return [replace(origin, parent=(starts[0].model, starts[0].replicate)) for origin in seeded or [one]]
    if seeded and len(seeded) != len(starts):
        raise Refusal(
            f"{place}.seeds: it starts from the {len(starts)} replicates of {spec.init}, one each. "
            f"Give {len(starts)} seeds, or none."
        )
    own = seeded or [
        replace(one, replicate=start.replicate, seed=spec.seed or start.seed) for start in starts
    ]
    return [
        replace(origin, parent=(start.model, start.replicate))
        for origin, start in zip(own, starts, strict=True)
    ]


def _source(source: str | None, suite: Suite, place: str) -> str | Path | None:
    if source is None or source in NOT_FILES or source.startswith(HUB):
        return source
    if not Path(source).is_absolute():
        hint = suggestion(source, [*NOT_FILES, *suite.models])
        raise Refusal(f'{place}: "{source}" is no model of this suite and no file. {hint}')
    if not Path(source).is_file():
        raise Refusal(f"{place}: {source} does not exist.")
    return Path(source)


def with_folds(found: list[Origin], suite: Suite, dataset: Dataset, place: str) -> list[Origin]:
    """Where the table has a column of folds, each of a model's weights is tested on its own fold alone."""
    folded: dict[Origin, Origin] = {}
    for name, spec in suite.models.items():
        own = [origin for origin in found if origin.model == name]
        if isinstance(own[0].source, Path) and not own[0].trains and isinstance(spec.weights, str):
            _refuse_one_file_for_all_folds(spec, dataset, f"{place}: models.{name}.weights")
        elif column := fold_column(spec, dataset, f"{place}: models.{name}.folds"):
            folded |= dict(
                zip(own, _in_folds(own, spec, column, dataset, f"{place}: models.{name}"), strict=True)
            )
    for name, spec in suite.models.items():
        if spec.init in {origin.model for origin in folded}:
            raise Refusal(
                f"{place}: models.{name}.init: {spec.init} is several folds. Start from one's file."
            )
    return [folded.get(origin, origin) for origin in found]


def _refuse_one_file_for_all_folds(spec: ModelSpec, dataset: Dataset, place: str) -> None:
    """Without a split, every row is a test image, and most will have been in this file's training."""
    column = next(filter(FOLD_COLUMN.fullmatch, dataset.subgroups), None)
    is_unsplit = len(dataset.rows("test")) == len(dataset.table)
    if column and is_unsplit and spec.folds is not False and dataset.table[column].nunique() > 1:
        raise Refusal(
            f'{place}: the table has the folds "{column}" and no split, so these weights would be tested on '
            f"every fold. Name their test fold, as in `weights: {{{dataset.table[column].iloc[0]}: FILE}}`, "
            "or give `folds: false` if they were trained on none of these images."
        )


def fold_column(spec: ModelSpec, dataset: Dataset, place: str) -> str | None:
    if not isinstance(spec.weights, tuple | dict) or spec.folds is False:
        return None
    if spec.folds and spec.folds.casefold() not in map(str.casefold, dataset.subgroups):
        raise Refusal(
            f'{place}: the table has no column "{spec.folds}". {suggestion(spec.folds, dataset.subgroups)}'
        )
    pattern = re.compile(re.escape(spec.folds), re.IGNORECASE) if spec.folds else FOLD_COLUMN
    return next(filter(pattern.fullmatch, dataset.subgroups), None)


def _in_folds(
    own: list[Origin], spec: ModelSpec, column: str, dataset: Dataset, place: str
) -> Iterator[Origin]:
    test = dataset.table.iloc[dataset.rows("test")]
    # By length first, so that fold 10 comes after fold 9.
    folds = sorted(test[column].unique(), key=lambda fold: (len(fold), fold))
    names = [origin.replicate for origin in own] if isinstance(spec.weights, dict) else folds
    if not set(names) <= set(folds) or len(names) != len(own) or "" in folds:
        raise Refusal(
            f"{place}.weights: there are {len(own)} files, and the test images have the folds {folds} under "
            f'"{column}". Give one file for each fold, or `folds: false` if none of the files was trained on '
            "these images."
        )
    divided = test.groupby("group")[column].nunique().loc[lambda counts: counts > 1]
    if len(divided) and "group" not in dataset.accept_leaks:
        raise Refusal(
            f"{place}: {len(divided):,} patients or lesions, such as {divided.index[0]}, lie in several "
            f'folds of "{column}", '
            "so each fold's model has trained on some of its test patients. Draw the folds by patient, or "
            "accept the leak with `dataset.accept_leaks: [group]`."
        )
    return (
        replace(origin, replicate=fold, fold=(column, fold)) for origin, fold in zip(own, names, strict=True)
    )
