"""The data set as the suite's weight files need it: with their classes, and testing on no image they saw."""

from dataclasses import replace
from pathlib import Path

from harness.data import Dataset, load_dataset
from harness.data.leaks import has_fingerprint
from harness.model_order import Origin
from harness.refusal import Refusal, refusing
from harness.suite.schema import Suite
from model_zoo import Card
from model_zoo.weights.files import read_card


def reconciled_dataset(suite: Suite, place: str, origins: dict[str, Origin]) -> Dataset:
    def load(classes: tuple[str, ...] | None) -> Dataset:
        with refusing(f"{place}: dataset"):
            spec = suite.dataset.model_copy(update={"classes": classes})
            return load_dataset(
                spec, seed=suite.seed, trains=any(origin.trains for origin in origins.values())
            )

    cards = {}
    for name, origin in origins.items():
        if isinstance(origin.source, Path):
            with refusing(f"{place}: models.{name}"):
                cards[name] = read_card(origin.source)
    dataset = load(suite.dataset.classes)
    given = {name: card for name, card in cards.items() if not origins[name].trains}
    if (
        dataset.classes_guessed
        and given
        and (classes := _carried_classes(given, dataset, place)) != dataset.classes
    ):
        dataset = load(classes)
    return _without_seen(dataset, {name: card for name, card in cards.items() if card and card.seen}, place)


def _carried_classes(cards: dict[str, Card | None], dataset: Dataset, place: str) -> tuple[str, ...]:
    """The order of given weights' logits is never guessed."""
    for name, card in cards.items():
        if card is None:
            raise Refusal(
                f"{place}: dataset.classes: the weights of {name} do not say which logit is which class. "
                f"List the classes in the order it was trained with, such as [{', '.join(dataset.classes)}]."
            )
    return next(card.classes for card in cards.values() if card)


def _without_seen(dataset: Dataset, cards: dict[str, Card], place: str) -> Dataset:
    """Rows without a split would all be test. Those that a model trained on, and their groups, are not."""
    if "file" in dataset.accept_leaks:
        return dataset
    table, notes = dataset.table.copy(), list(dataset.notes)
    for name, card in cards.items():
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
