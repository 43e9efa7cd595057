"""Running text with citations, before it has a format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reports.content.paper.bibliography import Citation

Part = str | list[Citation]
"""Plain text, or a citation."""
Sentence = str | Sequence[Part]
CITED = "\0"
"""Ends a citation in plain text, until it is known whether settings share its brackets."""


@dataclass(frozen=True)
class Prose:
    paragraphs: list[list[Part]]

    @classmethod
    def of(cls, *paragraphs: Iterable[Sentence]) -> "Prose":
        """A paragraph without sentences is left out."""
        spaced = [[part for sentence in own for part in (" ", *_parts(sentence))][1:] for own in paragraphs]
        return cls([parts for parts in spaced if parts])

    @property
    def cited(self) -> list[Citation]:
        return [work for parts in self.paragraphs for p in parts if not isinstance(p, str) for work in p]

    def as_text(self, escape: Callable[[str], str] = str) -> str:
        """With authors and years in brackets, and an empty line between paragraphs."""
        lines = self.typeset(
            str, lambda cited: f" ({'; '.join(dict.fromkeys(w.short for w in cited))}{CITED}"
        )
        return "\n\n".join(escape(line.replace(f"{CITED} (", "; ").replace(CITED, ")")) for line in lines)

    def typeset(self, escape: Callable[[str], str], cite: Callable[[list[Citation]], str]) -> list[str]:
        """A line for each paragraph."""
        return [
            "".join(escape(part) if isinstance(part, str) else cite(part) for part in parts if part)
            for parts in self.paragraphs
        ]


def _parts(sentence: Sentence) -> Sequence[Part]:
    return [sentence] if isinstance(sentence, str) else sentence


def series(items: Iterable[Sequence[Part]]) -> list[Part]:
    """As in "a, b and c"."""
    *first, last = items
    leading = [part for item in first for part in (", ", *item)][1:]
    return [*leading, *[" and "] * bool(first), *last]


def settings(options: Mapping[str, Any]) -> str:
    """As a suite names them. Those that are unset or switched off are left out."""

    def text(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"({settings(value)})"
        return f"[{', '.join(map(text, value))}]" if isinstance(value, list) else str(value)

    given = {name: value for name, value in options.items() if value is not None and value is not False}
    return ", ".join(f"{name} = {text(value)}" for name, value in given.items())
