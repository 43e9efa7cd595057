"""A data set's pixels and masks: checked, decoded once, then read from the cache."""

import hashlib
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from harness.data.dataset import Dataset, Rows
from harness.data.faults import BadFile, row_refusal
from harness.data.files import below
from harness.data.leaks import duplicate_hashes, refuse_shared_content
from harness.data.pixels.cache import Cache, CacheHeader
from harness.data.pixels.decoding import MOST_PIXELS, check_header, read_image
from harness.data.pixels.geometry import Geometry
from harness.data.pixels.intensity import Depth
from harness.data.pixels.mask_values import disagreement
from harness.data.pixels.masks import read_mask
from harness.data.splits import SPLITS
from harness.data.tables.cells import plain
from harness.refusal import Refusal

REVISION = 3  # Raise it when decoding or resizing changes, so that caches are filled again.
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
        self._cache = Cache(folder, dataset.size)
        self._needed: list[int] = np.flatnonzero(dataset.table["split"].isin(splits)).tolist()
        self._ids, self._files, self._masks = (
            dataset.table[name].tolist() for name in ("image", "file", "mask")
        )
        self._given_bits = None if dataset.bit_depth == "each" else dataset.bit_depth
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
        return len(rows), (time.perf_counter() - start) * len(rows) / max(len(sample), 1) / THREADS

    def pixels(self, rows: Rows) -> np.ndarray:
        """Eight-bit RGB, (N, size, size, 3)."""
        pixels = np.empty((len(rows), self.dataset.size, self.dataset.size, 3), dtype=np.uint8)
        for position, row in enumerate(rows):
            pixels[position] = self._cached(self._cache.pixels, int(row))
        return pixels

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
        return np.stack(decoded)

    def mask(self, row: int, target: int) -> np.ndarray | None:
        """The row's mask, or else its boxes and run lengths of the class `target`. None if that is empty."""
        mask = self._cached(self._cache.mask, row)
        names = plain(self.dataset.classes[target]), ""  # A region without a class counts for any.
        boxes = [box[1:] for box in self.dataset.table["boxes"].iloc[row] if plain(box[0]) in names]
        encoded = [runs for runs in self.dataset.table["run_lengths"].iloc[row] if plain(runs.label) in names]
        if (boxes or encoded) and not mask.any():
            geometry = self._geometry(self._headers[row].width, self._headers[row].height)
            mask = np.any([geometry.boxes(boxes), *(geometry.mask(r.decoded()) for r in encoded)], axis=0)
        return mask if mask.any() else None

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

    def _key(self, row: int) -> str:
        """Below the root, so that the data set may move."""
        source = below(self.dataset.root, self._files[row]) or self._ids[row]
        return _hash(source, self.dataset.size, self.dataset.resize)[:32]

    def _source_state(self, row: int) -> str:
        states = [_state(file) for file in (self._files[row], *self._masks[row]) if file]
        settings = (
            self.dataset.version,
            self._given_bits,
            self.dataset.pixel_options.mask_values,
            self._geometry(0, 0),
        )
        return _hash(REVISION, settings, self._key(row), states)

    def _current_header(self, row: int) -> CacheHeader | None:
        header = self._cache.header(self._key(row))
        return header if header and header.source_state == self._source_state(row) else None

    def _uncached(self) -> list[int]:
        return [row for row in self._needed if row not in self._headers]

    def _may_leak(self) -> bool:
        return "file" not in self.dataset.accept_leaks and self.dataset.table["split"].nunique() > 1

    def _geometry(self, width: int, height: int) -> Geometry:
        data = self.dataset
        return Geometry(width, height, data.size, data.resize, data.crop, data.interpolation, data.crop_like)

    def _check_files(self, row: int) -> None:
        for file in filter(None, (self._files[row], *self._masks[row])):
            check_header(file)

    def _decode_all(self, rows: list[int]) -> None:
        with (
            _quiet_decoders(),
            tqdm(total=len(rows), desc="Decoding", unit="image", leave=False, disable=None) as bar,
            ThreadPoolExecutor(THREADS) as pool,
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
        size, options, depth = self.dataset.size, self.dataset.pixel_options, Depth(self._given_bits)
        backgrounds: list[str] = []
        if options.draw:
            source_size, (pixels, mask) = (size, size), options.draw(self._ids[row], size)
        else:
            array = options.array
            image = Image.fromarray(array(self._ids[row])) if array else read_image(self._files[row], depth)
            source_size, pixels = image.size, self._fitted(row, image)
            mask, backgrounds = self._read_masks(row, self._geometry(*source_size))
        if depth.guessed:
            self._row_with_bits.setdefault(depth.guessed, row)
        pixels = options.enhance(pixels) if options.enhance else pixels
        digest = hashlib.sha256(pixels.tobytes()).hexdigest()
        return CacheHeader(state, digest, *source_size, depth.guessed, backgrounds), pixels, mask

    def _fitted(self, row: int, image: Image.Image) -> np.ndarray:
        geometry = self._geometry(*image.size)
        if math.prod(geometry.scaled_size()) > MOST_PIXELS:
            cause = (
                f"is {image.width}×{image.height}, and would have over {MOST_PIXELS:,} pixels when resized"
            )
            raise BadFile(self._files[row], cause, "Cut it nearer to a square, or remove `dataset.crop`.")
        return geometry.image(image)

    def _read_masks(self, row: int, geometry: Geometry) -> tuple[np.ndarray, list[str]]:
        """What the row's mask files mark together, and their backgrounds."""
        mask, backgrounds = np.zeros((geometry.size, geometry.size), dtype=bool), []
        for file in self._masks[row]:
            inside, background = read_mask(file, self._files[row], self.dataset.pixel_options)
            mask |= geometry.mask(inside)
            backgrounds += [str(background)] if background else []
        return mask, backgrounds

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
            row, fault = faults[0]
            what = "" if fault.file == self._files[row] else "the mask "
            cause = f"{what}{below(self.dataset.root, fault.file)} {fault.cause}"
            raise row_refusal(self.dataset.table["place"].iloc[row], cause, count=len(faults), fix=fault.fix)


def _fault(action: Callable[[int], object], row: int) -> BadFile | None:
    try:
        action(row)
    except BadFile as fault:
        return BadFile(*fault.args)  # Without its traceback, of which a wrong root would pile up one a row.
    return None


def _state(file: str) -> tuple[int, ...]:
    """Changes when the file is replaced, also by a copy that keeps its size and date."""
    try:
        status = Path(file).stat()
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@contextmanager
def _quiet_decoders() -> Iterator[None]:
    """Their warnings concern metadata, and pydicom's quote it."""
    with warnings.catch_warnings(action="ignore"):
        yield
