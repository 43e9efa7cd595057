"""Names to functions, for explainers, metrics and data sets alike."""

import hashlib
import inspect
import marshal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from model_zoo.python_files import source_digest
from model_zoo.spelling import suggestion


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A registered function. Its first argument comes from the harness; the others are suite options."""

    name: str
    function: Callable[..., Any]
    revision: int = 1
    """Raise it when a built-in's values change, so that stored results are computed again."""
    content: str = ""
    """For a function that was handed over from Python: a hash of its code and of all that it reads."""
    meaning: str = ""
    """One plain sentence for a clinician. Without it, reports give the `summary`."""

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    @property
    def is_builtin(self) -> bool:
        return not self.content and self.function.__module__.startswith(("adapters.", "harness."))

    @cached_property
    def version(self) -> str:
        """What stored results depend on: the revision, and a plug-in's source."""
        if self.is_builtin or self.content:
            return self.content or str(self.revision)
        code = inspect.unwrap(self.function).__code__
        file = Path(code.co_filename)
        source = source_digest(file) if file.is_file() else hashlib.sha256(marshal.dumps(code)).hexdigest()
        return f"{self.revision}-{source}"


E = TypeVar("E", bound=Entry)


class Registry(Generic[E]):
    """Entries of one kind. An installed package's entry point is imported only when its name is used."""

    def __init__(self, noun: str, group: str) -> None:
        self.noun, self.group = noun, group
        self._entries: dict[str, E] = {}
        self.refused: dict[str, str] = {}
        """Names that a user may expect, each with the reason why it is not offered."""

    def add(self, entry: E) -> None:
        taken = self._entries.get(entry.name)
        if taken and taken.function.__module__ != entry.function.__module__:
            raise ValueError(
                f'the {self.noun} "{entry.name}" already exists. Register yours under another name.'
            )
        _ = entry.version  # Read the source now: the file may be edited while this code runs.
        self._entries[entry.name] = entry

    def loaded(self) -> list[E]:
        return list(self._entries.values())

    def names(self) -> list[str]:
        return list(
            dict.fromkeys([*self._entries, *(point.name for point in entry_points(group=self.group))])
        )

    def __getitem__(self, name: str) -> E:
        if name not in self._entries:
            self._load(name)
        return self._entries[name]

    def _load(self, name: str) -> None:
        points = entry_points(group=self.group, name=name)
        if not points and name in self.refused:
            raise ValueError(f'the {self.noun} "{name}" is not offered: {self.refused[name]}')
        if not points:
            raise ValueError(f'unknown {self.noun} "{name}". {suggestion(name, self.names())}')
        point = points[name]
        try:
            point.load()
        except Exception as error:
            raise ValueError(f"the entry point {point.value} does not import: {error!r}") from error
        if name not in self._entries:
            raise ValueError(f'the entry point {point.value} registers no {self.noun} "{name}".')

    @contextmanager
    def including(self, entries: Iterable[E]) -> Iterator[None]:
        """These entries are known inside the block."""
        added = {entry.name: entry for entry in entries}
        hidden = {name: self._entries[name] for name in added.keys() & self._entries.keys()}
        self._entries |= added
        try:
            yield
        finally:
            self._entries = {name: e for name, e in self._entries.items() if name not in added} | hidden

    @contextmanager
    def forgetting(self, module_prefix: str) -> Iterator[None]:
        """On leaving, drop the entries that modules with this prefix registered."""
        try:
            yield
        finally:
            self._entries = {
                name: entry
                for name, entry in self._entries.items()
                if not entry.function.__module__.startswith(module_prefix)
            }
