"""Resized images on disk: a safetensors file each, with a header, the pixels and the mask."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from reports import replacing


class CacheHeader(NamedTuple):
    source_state: str
    """A hash of the settings, and of the files' sizes and dates when they were decoded."""
    digest: str
    """A hash of the resized pixels."""
    width: int
    height: int
    guessed_bits: int
    """The depth that was guessed for a deep image, or 0."""
    mask_backgrounds: list[str]


@dataclass(frozen=True)
class Cache:
    """Each part has its checksum, so that it can be read alone. What is absent or damaged is None."""

    folder: Path
    size: int
    _verified: set[str] = field(default_factory=set)
    """Training reads an image in every epoch; its checksum is computed in the first."""

    def write(self, key: str, header: CacheHeader, pixels: np.ndarray, mask: np.ndarray) -> None:
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        parts = {"header": text, "pixels": pixels.ravel(), "mask": np.packbits(mask)}
        with replacing(self.folder / key) as temporary:
            temporary.write_bytes(save(parts, {name: _checksum(part) for name, part in parts.items()}))

    def header(self, key: str) -> CacheHeader | None:
        text = self._part(key, "header")
        return None if text is None else CacheHeader(*json.loads(text.tobytes()))

    def pixels(self, key: str) -> np.ndarray | None:
        if (pixels := self._part(key, "pixels", verify=key not in self._verified)) is None:
            return None
        self._verified.add(key)
        return pixels.reshape(self.size, self.size, 3)

    def mask(self, key: str) -> np.ndarray | None:
        if (bits := self._part(key, "mask")) is None:
            return None
        return np.unpackbits(bits, count=self.size**2).reshape(self.size, self.size).astype(bool)

    def _part(self, key: str, name: str, *, verify: bool = True) -> np.ndarray | None:
        try:
            with safe_open(self.folder / key, "numpy") as entry:
                part, checksums = entry.get_tensor(name), entry.metadata() or {}
        except (OSError, SafetensorError):
            return None
        return part if not verify or checksums.get(name) == _checksum(part) else None


def _checksum(part: np.ndarray) -> str:
    return str(zlib.crc32(part.data))
