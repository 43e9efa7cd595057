"""The way out of a misspelt name."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

MOST_LISTED = 20


def suggestion(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them when they are few and none is near."""
    spelling = {option.lower(): option for option in valid}
    few = len(spelling) <= MOST_LISTED
    if nearest := get_close_matches(str(name).lower(), spelling, n=1, cutoff=0.6 if few else 0):
        return f'Did you mean "{spelling[nearest[0]]}"?'
    return f"Choose from: {', '.join(spelling.values())}." if spelling else "There are none to choose from."


def require_among(valid: Collection[str], *names: object) -> None:
    for name in names:
        if name not in valid:
            raise ValueError(f'"{name}" is unknown. {suggestion(name, valid)}')
