"""What went into a map: which explainers, and how many seconds, also of work that others had done first."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
BACKGROUND = ":background"
"""Stands among explainers' names for the use of background images."""
FROM_FILE = ":file "
"""Likewise, before the name and options of an explainer that reads files."""


@dataclass
class Provenance:
    sources: set[str] = field(default_factory=set)
    steps: dict[object, float] = field(default_factory=dict)
    """The seconds of each remembered step by itself, so that one used twice counts once."""

    @property
    def seconds(self) -> float:
        return sum(self.steps.values())


Memory = dict[Hashable, tuple[Any, Provenance]]


class ProvenanceLog:
    def __init__(self) -> None:
        self.account = Provenance()
        self.clock: Callable[[], float] = time.perf_counter
        self._booked = 0.0

    @contextmanager
    def opened(self) -> Iterator[Provenance]:
        outer, self.account = self.account, Provenance()
        try:
            yield self.account
        finally:
            self.account = outer

    @contextmanager
    def free(self) -> Iterator[None]:
        """For work that is done once for a model, and belongs to no map."""
        start, booked = self.clock(), self._booked
        yield
        self._booked = booked + self.clock() - start

    def once(self, memory: Memory, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute what `memory` lacks. Either way, the open account is charged with it in full."""
        if key not in memory:
            with self.opened() as account:
                start, booked = self.clock(), self._booked
                value = compute()
                account.steps[object()] = own = self.clock() - start - (self._booked - booked)
                self._booked += own
            memory[key] = value, account
        value, account = memory[key]
        self.account.sources |= account.sources
        self.account.steps |= account.steps
        return value
