"""Resized images on disk: a safetensors file each, with a header, the pixels and the masks."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from reports import replacing


class CacheHeader(NamedTuple):
    source_state: str
    """A hash of the settings, and of the files' sizes and dates when they were decoded."""
    digest: str
    """A hash of the resized pixels."""
    source: Sequence[int]
    """The sides before resizing."""
    guessed_bits: int
    """The depth that was guessed for a deep image, or 0."""
    mask_backgrounds: Sequence[str]
    placement: Sequence[Any] | None
    """The fields of a volume's `Placement`."""


@dataclass(frozen=True)
class Cache:
    """Each part has its checksum, so that it can be read alone. What is absent or damaged is None."""

    folder: Path
    shape: tuple[int, ...]
    _verified: set[str] = field(default_factory=set)
    """Training reads an image in every epoch; its checksum is computed in the first."""

    def write(self, key: str, header: CacheHeader, pixels: np.ndarray, mask: np.ndarray) -> None:
        """The mask is boolean, or holds a segmentation's labels."""
        text = np.frombuffer(json.dumps(header._asdict()).encode(), np.uint8)
        parts = {"header": text, "pixels": pixels.ravel(), "mask": np.packbits(mask)}
        parts |= {} if mask.dtype == bool else {"labels": mask.ravel()}
        with replacing(self.folder / key) as temporary:
            temporary.write_bytes(save(parts, {name: _checksum(part) for name, part in parts.items()}))

    def header(self, key: str) -> CacheHeader | None:
        text = self._part(key, "header")
        fields = None if text is None else json.loads(text.tobytes())
        return CacheHeader(**fields) if isinstance(fields, dict) else None  # Earlier releases wrote a list.

    def pixels(self, key: str) -> np.ndarray | None:
        if (pixels := self._part(key, "pixels", verify=key not in self._verified)) is None:
            return None
        self._verified.add(key)
        return pixels.reshape(*self.shape, -1)

    def mask(self, key: str) -> np.ndarray | None:
        if (bits := self._part(key, "mask")) is None:
            return None
        return np.unpackbits(bits, count=math.prod(self.shape)).reshape(self.shape).astype(bool)

    def labels(self, key: str) -> np.ndarray | None:
        return None if (labels := self._part(key, "labels")) is None else labels.reshape(self.shape)

    def _part(self, key: str, name: str, *, verify: bool = True) -> np.ndarray | None:
        try:
            with safe_open(self.folder / key, "numpy") as entry:
                part, checksums = entry.get_tensor(name), entry.metadata() or {}
        except (OSError, SafetensorError):
            return None
        return part if not verify or checksums.get(name) == _checksum(part) else None


def _checksum(part: np.ndarray) -> str:
    return str(zlib.crc32(part.data))
