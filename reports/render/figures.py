"""Keep a folder of charts, each as PDF and PNG. One that has not changed is not drawn again."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from PIL.Image import Image

from reports.atomic import replacing
from reports.content.panels import Chart
from reports.schema import file_name

SUFFIXES = (".pdf", ".png")
RECORD = ".drawn.json"
LONGEST_NAME = 120


def write_figures(charts: Mapping[str, Chart], folder: Path) -> list[Path]:
    """Figures of an earlier report go; a user's own files in the folder stay."""
    named = {_stem(name): chart for name, chart in charts.items()}
    code = Path(__file__).with_name("drawing.py").read_bytes()
    earlier, wanted = _recorded(folder), {stem: _digest(chart, code) for stem, chart in named.items()}
    for file in folder.glob("*"):
        if file.suffix in SUFFIXES and file.stem in earlier and earlier[file.stem] != wanted.get(file.stem):
            file.unlink()
    if earlier or wanted:
        with replacing(folder / RECORD) as temporary:
            temporary.write_text(json.dumps(wanted), encoding="utf-8")
    files = {stem: [folder / f"{stem}{suffix}" for suffix in SUFFIXES] for stem in named}
    for stem, paths in files.items():
        if stem not in earlier or not all(path.exists() for path in paths):
            from reports.render.drawing import save  # Matplotlib is slow to import.

            save(named[stem], paths)
    return [path for paths in files.values() for path in paths]


def drawn_in(folder: Path) -> list[Path]:
    """The files that `write_figures` has left there."""
    names = [RECORD, *(stem + suffix for stem in _recorded(folder) for suffix in SUFFIXES)]
    return [file for file in folder.glob("*") if file.name in names]


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _stem(name: str) -> str:
    stem = file_name(name).encode()
    if len(stem) > LONGEST_NAME:
        stem = stem[:LONGEST_NAME] + hashlib.sha256(stem).hexdigest()[:8].encode()
    return stem.decode(errors="ignore")


def _digest(chart: Chart, code: bytes) -> str:
    def plain(part: Any) -> Any:
        if is_dataclass(part):
            return vars(part)
        return hashlib.sha256(part.tobytes()).hexdigest() if isinstance(part, Image) else part.tolist()

    return hashlib.sha256(code + json.dumps(chart, default=plain).encode()).hexdigest()
