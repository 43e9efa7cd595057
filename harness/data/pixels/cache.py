"""Resized images on disk, a file each: a header, the pixels, then the mask, each with its checksum."""

import hashlib
import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reports import replacing

HEADER, CHECKSUM = struct.Struct("<32s32sIIB"), struct.Struct("<I")
Frame = tuple[int, int, int]
"""The source image's width, height and guessed depth."""


class Header(NamedTuple):
    stamp: bytes
    """The state of the source files when they were decoded."""
    digest: bytes
    width: int
    height: int
    bits: int
    """The depth that was guessed for a deep image, or 0."""


@dataclass(frozen=True)
class Cache:
    """What is absent or damaged is None."""

    folder: Path
    size: int
    _verified: set[str] = field(default_factory=set)
    """Training reads an image in every epoch; its checksum is computed in the first."""

    def write(self, key: str, stamp: bytes, frame: Frame, pixels: np.ndarray, mask: np.ndarray) -> Header:
        colours = pixels.tobytes()
        header = Header(stamp, hashlib.sha256(colours).digest(), *frame)
        parts = HEADER.pack(*header), colours, np.packbits(mask).tobytes()
        with replacing(self.folder / key) as temporary:
            temporary.write_bytes(b"".join(part + CHECKSUM.pack(zlib.crc32(part)) for part in parts))
        return header

    def header(self, key: str) -> Header | None:
        part = self._part(key, 0)
        return Header(*HEADER.unpack(part)) if part else None

    def pixels(self, key: str) -> np.ndarray | None:
        if not (part := self._part(key, 1, verify=key not in self._verified)):
            return None
        self._verified.add(key)
        return np.frombuffer(part, np.uint8).reshape(self.size, self.size, 3)

    def mask(self, key: str) -> np.ndarray | None:
        if not (part := self._part(key, 2)):
            return None
        bits = np.unpackbits(np.frombuffer(part, np.uint8), count=self.size**2)
        return bits.reshape(self.size, self.size).astype(bool)

    def _part(self, key: str, index: int, *, verify: bool = True) -> bytes | None:
        spans = [size + CHECKSUM.size for size in (HEADER.size, 3 * self.size**2, (self.size**2 + 7) // 8)]
        try:
            with (self.folder / key).open("rb") as entry:
                if entry.seek(0, os.SEEK_END) != sum(spans):
                    return None
                entry.seek(sum(spans[:index]))
                part, checksum = entry.read(spans[index] - CHECKSUM.size), entry.read(CHECKSUM.size)
        except OSError:
            return None
        return part if not verify or checksum == CHECKSUM.pack(zlib.crc32(part)) else None
