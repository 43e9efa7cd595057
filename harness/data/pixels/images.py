"""A data set's pixels and masks: checked, decoded once, then read from the cache."""

import hashlib
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from harness.data.dataset import Dataset, Rows
from harness.data.faults import BadFile, row_refusal
from harness.data.files import below, parts_of
from harness.data.leaks import duplicate_hashes, refuse_shared_content
from harness.data.pixels.cache import Cache, CacheHeader
from harness.data.pixels.geometry import Geometry
from harness.data.pixels.mask_values import disagreement
from harness.data.pixels.preparing import Source
from harness.data.pixels.scans import MOST_VOXELS
from harness.data.splits import SPLITS
from harness.data.tables.cells import plain
from harness.refusal import Refusal
from reports.placement import Placement

REVISION = 4  # Raise it when decoding or resizing changes, so that caches are filled again.
THREADS = min(8, os.cpu_count() or 1)
TIMED = 8
CHUNK = 256


class Images:
    """A data set's images and masks at its size, each decoded once. Call `prepare` before reading them.

    Args:
        dataset: From `load_dataset`. Rows are positions in its table.
        folder: Where the decoded images are kept.
        splits: The splits that will be read. The others' files may be absent.

    Example:
        >>> import tempfile
        >>> from harness.data import Images, load_dataset
        >>> from harness.suite.schema import DatasetSpec
        >>> dataset = load_dataset(DatasetSpec(name="phantoms", size=32, images=30), seed=0, trains=False)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     images = Images(dataset, Path(folder))
        ...     images.prepare()
        ...     images.pixels([0, 1]).shape
        (2, 32, 32, 3)
    """

    def __init__(self, dataset: Dataset, folder: Path, splits: Sequence[str] = SPLITS) -> None:
        self.dataset, self.splits = dataset, splits
        self._cache = Cache(folder, dataset.shape)
        self._needed: list[int] = np.flatnonzero(dataset.table["split"].isin(splits)).tolist()
        self._ids, self._files, self._masks = (
            dataset.table[name].tolist() for name in ("image", "file", "mask")
        )
        self._threads = THREADS
        self._row_with_bits: dict[int, int] = {}

    def check(self) -> None:
        """Refuse what file headers and hashes show to be wrong. Nothing is written."""
        cached = self._needed if self._cache.folder.is_dir() else []
        self._headers = {row: header for row in cached if (header := self._current_header(row))}
        with _quiet_decoders():
            faults = [(row, fault) for row in self._uncached() if (fault := _fault(self._check_files, row))]
        self._refuse(faults)
        self._row_with_bits = {
            header.guessed_bits: row for row, header in self._headers.items() if header.guessed_bits
        }
        self._refuse_mixed_depths()
        if self._may_leak():
            refuse_shared_content(self.dataset.table, duplicate_hashes(self.dataset.table["file"]))

    def prepare(self) -> None:
        """Check, then decode and resize whatever is not in the cache."""
        self.check()
        if rows := self._uncached():
            self._decode_all(rows)
        self._refuse_unlike_masks()
        if self._may_leak():  # The same picture, saved twice in different ways
            digests = pd.Series({row: header.digest for row, header in self._headers.items()})
            refuse_shared_content(
                self.dataset.table, digests.reindex(self.dataset.table.index, fill_value="")
            )

    def decoding_left(self) -> tuple[int, float]:
        """After `check`: how many images are not cached, and the seconds they will take, from a few."""
        rows = self._uncached()
        sample, start = rows[:: len(rows) // TIMED + 1], time.perf_counter()
        with _quiet_decoders():
            self._refuse([(row, fault) for row in sample if (fault := _fault(self._resized, row))])
        self._refuse_mixed_depths()
        return len(rows), (time.perf_counter() - start) * len(rows) / max(len(sample), 1) / self._threads

    def pixels(self, rows: Rows) -> np.ndarray:
        """(N, H, W, channels) or (N, D, H, W, channels): bytes if all have eight bits, else floats."""
        return self._stacked([self._cached(self._cache.pixels, int(row)) for row in rows])

    def preview(self, rows: Rows) -> np.ndarray:
        """The same for a few rows, also before `prepare`. Nothing is written."""
        if all(row in self._headers and self._current_header(row) for row in map(int, rows)):
            return self.pixels(rows)
        decoded: list[np.ndarray] = []

        def decode(row: int) -> None:
            self._check_files(row)
            decoded.append(self._resized(row)[1])

        with _quiet_decoders():
            faults = [(row, fault) for row in map(int, rows) if (fault := _fault(decode, row))]
        if faults:
            self.check()  # It names the first fault of all, and counts them.
        self._refuse(faults)
        return self._stacked(decoded)

    def mask(self, row: int, target: int) -> np.ndarray | None:
        """The row's mask, or else its boxes and run lengths of the class `target`. None if that is empty.

        Where a segmentation has several classes, it is that class's part of the mask.
        """
        if (labels := self.label_mask(row)) is not None:
            return self._class_in(labels, row, target)
        mask = self._cached(self._cache.mask, row)
        names = plain(self.dataset.classes[target]), ""  # A region without a class counts for any.
        boxes = [box[1:] for box in self.dataset.table["boxes"].iloc[row] if plain(box[0]) in names]
        encoded = [runs for runs in self.dataset.table["run_lengths"].iloc[row] if plain(runs.label) in names]
        if (boxes or encoded) and not mask.any():
            geometry = Geometry(self.dataset.sizing, tuple(self._headers[row].source))
            mask = np.any([geometry.boxes(boxes), *(geometry.mask(r.decoded()) for r in encoded)], axis=0)
        return mask if mask.any() else None

    def _class_in(self, labels: np.ndarray, row: int, target: int) -> np.ndarray | None:
        if (top := int(labels.max())) >= len(self.dataset.classes):
            raise Refusal(
                f"{self.dataset.table['place'].iloc[row]}: the mask of {self._ids[row]} has the value {top}, "
                f"but the classes count from 0 to {len(self.dataset.classes) - 1}. List each class's value "
                "under `dataset.mask_values`, without the background's."
            )
        return mask if (mask := labels == target).any() else None

    def label_mask(self, row: int) -> np.ndarray | None:
        """In a segmentation, each pixel's class. None for a row without a mask."""
        options = self.dataset.pixel_options
        has_mask = self._masks[row] or options.draw or options.mask_array
        return self._cached(self._cache.labels, row) if has_mask and options.label_masks else None

    @property
    def has_masks(self) -> bool:
        """Whether any test image has a mask."""
        return self.dataset.has_masks

    @property
    def regions(self) -> list[str]:
        """The names in `dataset.regions`."""
        return list(self.dataset.regions)

    def region(self, row: int, name: str) -> np.ndarray | None:
        """The row's mask of one of the `regions`, which is read each time. None if that is empty."""
        if not (files := self.dataset.regions[name].get(self._ids[row])):
            return None
        options = replace(self.dataset.pixel_options, mask_values=None)  # They are the lesion mask's.
        source = replace(self._source(row), dataset=replace(self.dataset, pixel_options=options))
        try:
            with _quiet_decoders():
                mask = source.fitted_mask(files)
        except BadFile as fault:
            raise self._refusal([(row, fault)]) from fault
        return mask if mask.any() else None

    def placement(self, row: int) -> Placement | None:
        """Where a volume lies in its scan. None for a 2D image or an array."""
        return None if (fields := self._headers[row].placement) is None else Placement(*fields)

    def digests(self, rows: Rows) -> list[str]:
        """A hash of each row's resized pixels; for a row not yet decoded, a hash of its files' state."""
        return [
            header.digest if (header := self._headers.get(row)) else self._source_state(row)
            for row in map(int, rows)
        ]

    @cached_property
    def _headers(self) -> dict[int, CacheHeader]:
        """Of the decoded rows. `check` sets them; a worker, which does not check, trusts the cache."""
        return {row: header for row in self._needed if (header := self._cache.header(self._key(row)))}

    def _cached(self, read: Callable[[str], np.ndarray | None], row: int) -> np.ndarray:
        """An entry that is damaged or gone is decoded again, if its files are still what they were."""
        key, header = self._key(row), self._headers.get(row)
        if (found := read(key)) is None and header and header.source_state == self._source_state(row):
            with _quiet_decoders():
                _fault(self._decode, row)
            found = read(key)
        if found is None:
            (self._cache.folder / key).unlink(missing_ok=True)
            raise Refusal(f"{self._cache.folder}: the image {self._ids[row]} is damaged or gone. Run again.")
        return found

    def _stacked(self, images: list[np.ndarray]) -> np.ndarray:
        kind = np.uint8 if all(image.dtype == np.uint8 for image in images) else np.float32
        stack = np.empty((len(images), *self.dataset.shape, self.dataset.channels), kind)
        for place, image in zip(stack, images, strict=True):
            place[:] = image if image.dtype == kind else image / np.float32(255)
        return stack

    def _key(self, row: int) -> str:
        """Below the root, so that the data set may move."""
        source = below(self.dataset.root, self._files[row]) or self._ids[row]
        return _hash(source, self.dataset.size, self.dataset.sizing.resize)[:32]

    def _source_state(self, row: int) -> str:
        states = [_state(file) for file in (self._files[row], *self._masks[row]) if file]
        data, options = self.dataset, self.dataset.pixel_options
        settings = [data.version, data.sizing, data.channels, options.mask_values, options.label_masks]
        settings += [data.intensity, data.eight_bit, None if data.bit_depth == "each" else data.bit_depth]
        return _hash(REVISION, settings, self._key(row), states)

    def _current_header(self, row: int) -> CacheHeader | None:
        header = self._cache.header(self._key(row))
        return header if header and header.source_state == self._source_state(row) else None

    def _uncached(self) -> list[int]:
        return [row for row in self._needed if row not in self._headers]

    def _may_leak(self) -> bool:
        return "file" not in self.dataset.accept_leaks and self.dataset.table["split"].nunique() > 1

    def _source(self, row: int) -> Source:
        return Source(self.dataset, self._ids[row], self._files[row], self._masks[row])

    def _check_files(self, row: int) -> None:
        """Large scans get fewer threads, so that together they take no more memory than the largest may."""
        self._threads = min(self._threads, MOST_VOXELS // (self._source(row).check() or 1))

    def _decode_all(self, rows: list[int]) -> None:
        with (
            _quiet_decoders(),
            tqdm(total=len(rows), desc="Decoding", unit="image", leave=False, disable=None) as bar,
            ThreadPoolExecutor(self._threads) as pool,
        ):
            # In chunks, so that neither a broken file nor Ctrl-C waits for the whole data set.
            for start in range(0, len(rows), CHUNK):
                chunk, faults = rows[start : start + CHUNK], []
                for row, fault in zip(chunk, pool.map(lambda r: _fault(self._decode, r), chunk), strict=True):
                    faults += [(row, fault)] if fault else []
                    bar.update()
                self._refuse(faults)
                self._refuse_mixed_depths()

    def _decode(self, row: int) -> None:
        header, pixels, mask = self._resized(row)
        self._cache.write(self._key(row), header, pixels, mask)
        self._headers[row] = header

    def _resized(self, row: int) -> tuple[CacheHeader, np.ndarray, np.ndarray]:
        state = self._source_state(row)  # Before reading, so that a file changed meanwhile is decoded again.
        pixels, mask, source, bits, backgrounds, placement = self._source(row).prepared()
        if bits:
            self._row_with_bits.setdefault(bits, row)
        digest = hashlib.sha256(pixels.tobytes()).hexdigest()
        return CacheHeader(state, digest, source, bits, backgrounds, placement), pixels, mask

    def _refuse_mixed_depths(self) -> None:
        """A dark 12-bit image and a bright 10-bit one hold the same numbers."""
        if len(self._row_with_bits) > 1 and self.dataset.bit_depth is None:
            (fewest, dark), *_, (most, bright) = sorted(self._row_with_bits.items())
            raise row_refusal(
                self.dataset.table["place"].iloc[dark],
                f"the values of {self._ids[dark]} fit {fewest} bits and those of {self._ids[bright]} need "
                f"{most}, so it is unclear which value is white",
                fix=f"If all images share one scale, give it, as in `dataset.bit_depth: {most}`. "
                "If they come from different sources, `each` scales every image by its own values.",
            )

    def _refuse_unlike_masks(self) -> None:
        found = [(row, kind) for row in self._needed for kind in self._headers[row].mask_backgrounds]
        if doubt := disagreement(found):
            row, cause = doubt
            raise row_refusal(self.dataset.table["place"].iloc[row], f"the mask of {self._ids[row]} {cause}")

    def _refuse(self, faults: list[tuple[int, BadFile]]) -> None:
        if faults:
            raise self._refusal(faults)

    def _refusal(self, faults: list[tuple[int, BadFile]]) -> Refusal:
        row, fault = faults[0]
        what = "" if fault.file in (self._files[row], self._ids[row]) else "the mask "
        cause = f"{what}{below(self.dataset.root, fault.file)} {fault.cause}"
        return row_refusal(self.dataset.table["place"].iloc[row], cause, count=len(faults), fix=fault.fix)


def _fault(action: Callable[[int], object], row: int) -> BadFile | None:
    try:
        action(row)
    except BadFile as fault:
        return BadFile(*fault.args)  # Without its traceback, of which a wrong root would pile up one a row.
    return None


def _state(file: str) -> list[tuple[int, ...]]:
    """Changes when the file or a series' slice is replaced, also by a copy that keeps its size and date."""
    try:
        statuses = [part.stat() for part in parts_of(file)]
    except (OSError, ValueError):
        return []
    return [(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) for status in statuses]


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@contextmanager
def _quiet_decoders() -> Iterator[None]:
    """Their warnings concern metadata, and pydicom's quote it."""
    with warnings.catch_warnings(action="ignore"):
        yield
