"""Weights and maps under names that people can read."""

import filecmp
import shutil
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

from PIL import Image

from harness.models import Model
from harness.scoring import Scoring
from harness.study import Study
from reports import file_name, replacing

THUMBNAIL = 256


def export_weights(model: Model) -> None:
    path = model.study.folder / "models" / f"{file_name(model.name)}.safetensors"
    _copy(model.weights_file, path)


def export_maps(study: Study, scorings: list[Scoring]) -> None:
    """Those of an earlier cohort or explainer go; the store still has them."""
    root, store = study.folder / "maps", scorings[0].store
    maps = {
        root / file_name(s.model.name) / file_name(explainer.label) / f"{file_name(member.image)}.npy": file
        for s in scorings
        for member, files in s.files.items()
        for explainer in s.shown
        if (file := files.get(explainer.key))
    }
    maps |= {root / "cascades" / name: file for scoring in scorings for name, file in _cascades(scoring)}
    pictures = {}
    for member in scorings[0].cohort:
        name = f"{file_name(member.image)}.png"
        pictures[root / "thumbnails" / name] = study.images.pixels([member.row])[0]
        if (mask := study.images.mask(member.row, member.target)) is not None:
            pictures[root / "masks" / name] = mask
    written = {path.relative_to(root).as_posix() for path in (*maps, *pictures)}
    earlier = set(store.get("exported maps") or ())
    store.put("exported maps", sorted(earlier | written))
    store.commit()
    for name in earlier - written:
        if (root / name).resolve().is_relative_to(root.resolve()):
            (root / name).unlink(missing_ok=True)
    for path, file in maps.items():
        _copy(file, path)
    for path, pixels in pictures.items():
        picture = Image.fromarray(pixels)
        if pixels.ndim == 3:
            picture.thumbnail((THUMBNAIL, THUMBNAIL))
        with replacing(path) as temporary:
            picture.save(temporary, "PNG", compress_level=1)
    store.put("exported maps", sorted(written))


def _cascades(scoring: Scoring) -> Iterator[tuple[Path, Path]]:
    for member in filter(attrgetter("is_pictured"), scoring.cohort):
        for cell in scoring.cells:
            if (file := scoring.picture(member, cell)).exists():
                names = scoring.model.name, cell.metric.label, cell.explainer.label, f"{member.image}.npy"
                yield Path(*map(file_name, names)), file


def _copy(file: Path, path: Path) -> None:
    """Never a link: what a user does to an exported file must not reach the store."""
    if not (path.exists() and filecmp.cmp(file, path, shallow=False)):
        with replacing(path) as temporary:
            shutil.copyfile(file, temporary)
