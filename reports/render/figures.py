"""Keep a folder of charts, each as PDF and PNG. One that has not changed is not drawn again."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from PIL.Image import Image

from reports.content.panels import Chart
from reports.schema import file_name

SUFFIXES = (".pdf", ".png")
RECORD = ".drawn.json"
LONGEST_NAME = 120


def write_figures(charts: Mapping[str, Chart], folder: Path) -> list[Path]:
    """`folder` is a draft, which may hold copies of an earlier report's figures. Outdated ones go."""
    named = {_stem(name): chart for name, chart in charts.items()}
    wanted = {stem: _digest(chart) for stem, chart in named.items()}
    current = {stem for stem, digest in _recorded(folder).items() if wanted.get(stem) == digest}
    for file in [file for file in folder.glob("*") if file.stem not in current]:
        file.unlink()
    files = {stem: [folder / f"{stem}{suffix}" for suffix in SUFFIXES] for stem in named}
    if wanted:
        folder.mkdir(exist_ok=True)
        (folder / RECORD).write_text(json.dumps(wanted), encoding="utf-8")
    for stem, paths in files.items():
        if not all(path.exists() for path in paths):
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


def _digest(chart: Chart) -> str:
    def plain(part: Any) -> Any:
        if is_dataclass(part):
            return vars(part)
        return hashlib.sha256(part.tobytes()).hexdigest() if isinstance(part, Image) else part.tolist()

    code = Path(__file__).with_name("drawing.py").read_bytes()
    return hashlib.sha256(code + json.dumps(chart, default=plain).encode()).hexdigest()
