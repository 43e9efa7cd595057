"""A lasting name for what a network computes, although its answers differ by rounding between machines."""

from harness.digests import digest
from harness.store.results import Store
from model_zoo.inspection.answers import FIXED, Answers, are_alike


def identity(store: Store, structure: object, answers: Answers) -> str:
    """The name of the first network of this `structure` that gave these answers."""
    key = digest("answers of", structure)
    known: dict[str, Answers] = store.get(key) or {}
    new = digest(structure, answers[FIXED])
    name = next((name for name, earlier in known.items() if are_alike(earlier, answers)), None)
    name = name or (digest(structure, answers) if new in known else new)
    store.put(key, known | {name: answers | known.get(name, {})})
    return name
