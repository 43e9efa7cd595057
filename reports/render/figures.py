"""Keep a folder of charts, each as PDF and PNG with its caption beside it.

A chart that has not changed is not drawn again.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from PIL.Image import Image

from reports.content.document import printable
from reports.content.panels import Chart
from reports.render import latex

SUFFIXES = (".pdf", ".png")
CAPTIONS = (".txt", ".tex")
RECORD = ".drawn.json"


def write_figures(charts: Mapping[str, Chart], folder: Path) -> list[Path]:
    """`folder` is a draft, which may hold copies of an earlier report's figures. Outdated ones go."""
    named = {latex.file_stem(name): chart for name, chart in charts.items()}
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
        caption = named[stem].caption
        (folder / f"{stem}.txt").write_text(f"{printable(caption)}\n", encoding="utf-8")
        (folder / f"{stem}.tex").write_text(latex.figure(folder.name, stem, caption), encoding="utf-8")
    return [folder / f"{stem}{suffix}" for stem in named for suffix in SUFFIXES + CAPTIONS]


def drawn_in(folder: Path) -> list[Path]:
    """The files that `write_figures` has left there."""
    names = [RECORD, *(stem + suffix for stem in _recorded(folder) for suffix in SUFFIXES + CAPTIONS)]
    return [file for file in folder.glob("*") if file.name in names]


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _digest(chart: Chart) -> str:
    def plain(part: Any) -> Any:
        if is_dataclass(part):
            return vars(part)
        if isinstance(part, Image):
            return part.size, part.getpalette(), hashlib.sha256(part.tobytes()).hexdigest()
        return part.tolist()

    code = Path(__file__).with_name("drawing.py").read_bytes()
    return hashlib.sha256(code + json.dumps(chart.panels, default=plain).encode()).hexdigest()
