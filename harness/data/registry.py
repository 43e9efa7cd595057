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
    """A file that `harness fetch` downloads for a data set.

    Args:
        name: What it is saved as. It is unpacked if this ends in .zip.
        url: Where it is.
        checksum: `sha256:…` or `md5:…`. Without one, the download is not checked.
        optional: Whether the data set is usable without it, should its download fail.

    Example:
        >>> Archive("knees.zip", "https://example.org/knees.zip").checksum is None
        True
    """

    name: str
    url: str
    checksum: str | None = None
    optional: bool = False


@dataclass(frozen=True, kw_only=True)
class Loader(Entry):
    """A registered data set: the function that lists its images, and the arguments of `register_dataset`.

    Example:
        >>> DATASETS["aptos2019"].layout
        'train.csv and train_images/<id_code>.png'
    """

    title: str
    resize: Resize
    needs_root: bool
    layout: str
    source: str
    licence: str
    archives: tuple[Archive, ...]

    def directions(self) -> str:
        """Sentences that say where to get the data, and how to point at it."""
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
    """Register a function `loader(root, *, options...)` that returns a `Listing`, or just its table.

    Args:
        name: What suites write under `dataset.name`.
        title: Its name in reports. By default, `name`.
        resize: How images become square unless the suite says otherwise: `stretch`, `crop` or `pad`.
        needs_root: False for generated data, which has no files.
        layout: The files that it expects, for the message when they are absent.
        source: Where the data comes from, for the same message.
        licence: The terms that `harness fetch` shows.
        archives: What `harness fetch` downloads.
        revision: Raise it when the loader's pixels change, so that cached images are decoded again.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        >>> with DATASETS.forgetting(__name__):
        ...     @register_dataset("knees", title="Knee X-rays")
        ...     def knees(root):
        ...         return pd.DataFrame({"file": f, "label": f.parent.name} for f in root.glob("*/*.png"))
        ...     DATASETS["knees"].title
        'Knee X-rays'
    """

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
