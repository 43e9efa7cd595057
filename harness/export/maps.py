"""maps/: the cohort's maps, images and masks under names that people can read."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from harness.members import Member
from harness.scoring import Scoring
from harness.study import Study
from reports import file_name

THUMBNAIL = 256


def stored_maps(scorings: list[Scoring]) -> dict[str, Path]:
    return {name: file for scoring in scorings for name, file in _maps(scoring)}


def _maps(scoring: Scoring) -> Iterator[tuple[str, Path]]:
    model = scoring.model.name
    for member in scoring.cohort:
        files = scoring.files(member)
        for explainer in scoring.shown:
            if file := files.get(explainer.key):
                yield _name(model, explainer.label, member.image, suffix=".npy"), file
        for cell in scoring.cells if member.is_pictured else ():
            if (file := scoring.picture(member, cell)).exists():
                names = model, cell.metric.label, cell.explainer.label, member.image
                yield _name("cascades", *names, suffix=".npy"), file


def write_pictures(folder: Path, study: Study, cohort: list[Member]) -> None:
    for member in cohort:
        pictures = {"thumbnails": Image.fromarray(study.images.pixels([member.row])[0])}
        pictures["thumbnails"].thumbnail((THUMBNAIL, THUMBNAIL))
        if (mask := study.images.mask(member.row, member.target)) is not None:
            pictures["masks"] = Image.fromarray(mask)
        for kind, picture in pictures.items():
            path = folder / _name(kind, member.image, suffix=".png")
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path, compress_level=1)


def _name(*parts: str, suffix: str) -> str:
    return "/".join(["maps", *map(file_name, parts)]) + suffix
