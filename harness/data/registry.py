"""The registry of data sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import pandas as pd

from adapters.registry import Entry, Registry
from harness.data.listing import Listing

Resize = Literal["stretch", "crop", "pad"]
F = TypeVar("F", bound=Callable[..., Listing | pd.DataFrame])


@dataclass(frozen=True)
class Archive:
    """A file to download, and to unpack if `name` ends in .zip. `checksum` reads `sha256:…` or `md5:…`."""

    name: str
    url: str
    checksum: str | None = None


@dataclass(frozen=True, kw_only=True)
class Loader(Entry):
    """A function that lists the images under a root."""

    title: str
    resize: Resize
    needs_root: bool
    layout: str
    source: str
    licence: str
    archives: tuple[Archive, ...]

    def directions(self) -> str:
        """How to come by the data."""
        download = f"Download it with `harness fetch {self.name}`." if self.archives else ""
        source = f"It comes from {self.source}." if self.source else ""
        layout = f"Expected layout: {self.layout}." if self.layout else ""
        pointer = "Point at your copy with --data DIR, or `root` under `dataset` in the suite."
        return " ".join(filter(None, [download, source, layout, pointer]))


DATASETS: Registry[Loader] = Registry("data set", "harness.datasets")


def register_dataset(
    name: str,
    *,
    title: str | None = None,
    resize: Resize = "stretch",
    needs_root: bool = True,
    layout: str = "",
    source: str = "",
    licence: str = "",
    archives: tuple[Archive, ...] = (),
    revision: int = 1,
) -> Callable[[F], F]:
    """Register `loader(root, *, options...)`, which returns a `Listing` or just its table."""

    def add(function: F) -> F:
        DATASETS.add(
            Loader(
                name=name,
                function=function,
                revision=revision,
                title=title or name,
                resize=resize,
                needs_root=needs_root,
                layout=layout,
                source=source,
                licence=licence,
                archives=archives,
            )
        )
        return function

    return add
