"""The data set as the suite's models need it: their preprocessing, their classes, no test image they saw."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from harness.data import Dataset, load_dataset
from harness.data.leaks import has_fingerprint
from harness.refusal import Refusal, refusing
from harness.study.origins import Origin, fold_column
from harness.suite.schema import Suite
from model_zoo import Card
from model_zoo.architectures.lookup import Architecture, find_architecture, is_transformers
from model_zoo.weights.files import read_card


def with_own_preprocessing(suite: Suite, place: str) -> Suite:
    """A transformers model's way to resize and crop, for the keys that the suite leaves open."""
    given = suite.dataset.model_dump(exclude_unset=True, exclude_none=True)
    if given.keys() & {"resize", "crop"}:
        given |= dict.fromkeys(("resize", "crop", "crop_like"))
    wanted = {
        name: {key: value for key, value in architecture.dataset_keys.items() if key not in given}
        for name, architecture in _of_transformers(suite, place).items()
    }
    for (first, keys), (second, others) in pairwise(wanted.items()):
        if keys != others:
            raise Refusal(
                f"{place}: dataset: {first} was made for {keys} and {second} for {others}, but all models "
                "see the same images. Give those keys under `dataset`, or give each model its own suite."
            )
    dataset = suite.dataset.model_copy(update=next(iter(wanted.values()), {}))
    return suite.model_copy(update={"dataset": dataset})


def _of_transformers(suite: Suite, place: str) -> dict[str, Architecture]:
    found = {}
    for name, model in suite.models.items():
        with refusing(f"{place}: models.{name}"):
            if is_transformers(model.arch):
                found[name] = find_architecture(model.arch)
    return found


def reconciled_dataset(suite: Suite, place: str, origins: list[Origin]) -> Dataset:
    def load(classes: tuple[str, ...] | None) -> Dataset:
        with refusing(f"{place}: dataset"):
            spec = suite.dataset.model_copy(update={"classes": classes})
            return load_dataset(spec, seed=suite.seed, trains=any(origin.trains for origin in origins))

    cards = {origin: _card(origin, place) for origin in origins if isinstance(origin.source, Path)}
    dataset = load(suite.dataset.classes)
    given = {
        origin.model: card.classes if card else () for origin, card in cards.items() if not origin.trains
    }
    for name, architecture in _of_transformers(suite, place).items() if dataset.classes_guessed else ():
        if not suite.models[name].init and name not in given:
            given[name] = architecture.classes if set(dataset.classes) <= set(architecture.classes) else ()
    if (
        dataset.classes_guessed
        and given
        and (classes := _carried_classes(given, dataset, place)) != dataset.classes
    ):
        dataset = load(classes)
    in_folds = [
        name
        for name, spec in suite.models.items()
        if fold_column(spec, dataset, f"{place}: models.{name}.folds")
    ]
    seen = [(o.model, card) for o, card in cards.items() if card and card.seen and o.model not in in_folds]
    return _without_seen(dataset, seen, place)


def _card(origin: Origin, place: str) -> Card | None:
    with refusing(f"{place}: models.{origin.model}"):
        return read_card(origin.source) if isinstance(origin.source, Path) else None


def refuse_seen_folds(origins: list[Origin], dataset: Dataset, place: str) -> None:
    """Our own weight files tell whether they have been given the wrong fold."""
    for origin in origins if "file" not in dataset.accept_leaks else ():
        if origin.fold and (card := _card(origin, place)):
            (column, fold), test = origin.fold, dataset.table.iloc[dataset.rows("test")]
            if has_fingerprint(test[test[column] == fold], card.seen).any():
                raise Refusal(
                    f"{place}: models.{origin.model}.weights: {origin.source} was trained on images of fold "
                    f"{fold}, which it would be tested on. List the files in the order of their test folds."
                )


def _carried_classes(carried: dict[str, tuple[str, ...]], dataset: Dataset, place: str) -> tuple[str, ...]:
    """The order of given weights' logits is never guessed."""
    for name, classes in carried.items():
        if not classes:
            raise Refusal(
                f"{place}: dataset.classes: the weights of {name} do not say which logit is which class. "
                f"List the classes in the order it was trained with, such as [{', '.join(dataset.classes)}]."
            )
    return next(iter(carried.values()))


def _without_seen(dataset: Dataset, cards: list[tuple[str, Card]], place: str) -> Dataset:
    """Rows without a split would all be test. Those that a model trained on, and their groups, are not."""
    if "file" in dataset.accept_leaks:
        return dataset
    table, notes = dataset.table.copy(), list(dataset.notes)
    for name, card in cards:
        test = table[table["split"] == "test"]
        seen = test[has_fingerprint(test, card.seen)]
        related = table["group"].isin(seen["group"])
        if len(seen) and (len(dataset.rows("test")) < len(table) or related[test.index].all()):
            raise Refusal(
                f"{place}: models.{name}: its weights were trained on {len(seen):,} of the {len(test):,} "
                f"test images, such as {seen['image'].iloc[0]}. Use the split and seed of its training, "
                "or accept the leak with `dataset.accept_leaks: [file]`."
            )
        table.loc[related, "split"] = "train"
        if len(seen):
            notes.append(
                f"{related.sum():,} images are left out: {name} was trained on them or their groups."
            )
    return replace(dataset, table=table, notes=tuple(notes))
