"""Resized images on disk, a file each: a header, the pixels, then the mask."""

import hashlib
import os
import struct
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

HEADER = struct.Struct("<32s32sII")


class Header(NamedTuple):
    stamp: bytes
    """The state of the source files when they were decoded."""
    digest: bytes
    width: int
    height: int


@dataclass(frozen=True)
class Cache:
    folder: Path
    size: int

    def write(
        self, key: str, stamp: bytes, frame: tuple[int, int], pixels: np.ndarray, mask: np.ndarray
    ) -> Header:
        colours = pixels.tobytes()
        header = Header(stamp, hashlib.sha256(colours).digest(), *frame)
        draft = self.folder / f"{uuid.uuid4().hex}.part"
        draft.write_bytes(HEADER.pack(*header) + colours + np.packbits(mask).tobytes())
        draft.replace(self.folder / key)
        return header

    def header(self, key: str) -> Header | None:
        """None unless the entry is there in full."""
        try:
            with (self.folder / key).open("rb", buffering=0) as entry:
                start = entry.read(HEADER.size)
                whole = entry.seek(0, os.SEEK_END) == self._mask_offset + (self.size**2 + 7) // 8
        except OSError:
            return None
        return Header(*HEADER.unpack(start)) if whole else None

    def pixels(self, key: str) -> np.ndarray:
        return self._bytes(key, HEADER.size, 3 * self.size**2).reshape(self.size, self.size, 3)

    def mask(self, key: str) -> np.ndarray:
        bits = np.unpackbits(self._bytes(key, self._mask_offset, -1), count=self.size**2)
        return bits.reshape(self.size, self.size).astype(bool)

    @property
    def _mask_offset(self) -> int:
        return HEADER.size + 3 * self.size**2

    def _bytes(self, key: str, offset: int, count: int) -> np.ndarray:
        with (self.folder / key).open("rb") as entry:
            entry.seek(offset)
            return np.frombuffer(entry.read(count), dtype=np.uint8)
