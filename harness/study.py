"""A suite with everything that it names looked up and checked, ready to run or to plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.cells import Grid
from harness.choosing import grid_of
from harness.data import Dataset, Images
from harness.machine import Asked, Machine
from harness.model_order import Origin, origins
from harness.plugins import plugged_in
from harness.reconciling import reconciled_dataset, with_own_preprocessing
from harness.refusal import Refusal
from harness.suite.loading import Settings, Source, load_suite, place_of
from harness.suite.schema import Suite
from model_zoo.devices import arithmetic
from model_zoo.training.loop import Examples
from reports import file_name

PathName = str | PathLike[str]


@dataclass(frozen=True)
class Study:
    suite: Suite
    place: str
    quick: bool
    folder: Path
    machine: Machine
    grid: Grid
    origins: dict[str, Origin]
    """Each model after the one it starts from."""
    dataset: Dataset
    images: Images

    def tensor(self, rows: NDArray[np.int64] | list[int]) -> Tensor:
        """These rows' images on the device, RGB in [0, 1]."""
        return _in_unit_range(torch.from_numpy(self.images.pixels(rows)).to(self.machine.device))

    @cached_property
    def trial_images(self) -> Tensor:
        """A few test images on the CPU, on which each network is tried before any work."""
        rows = self.ordered("test")
        return _in_unit_range(torch.from_numpy(self.images.preview(rows[[0, -1][: len(rows)]])))

    def examples(self, rows: NDArray[np.int64]) -> Examples:
        return Examples(self.dataset.labels(rows), lambda positions: self.tensor(rows[positions]))

    def ordered(self, split: str) -> NDArray[np.int64]:
        """A split's rows by image id, so that the order of a label file decides nothing."""
        rows = self.dataset.rows(split)
        return rows[np.argsort(self.dataset.table["image"].to_numpy()[rows], kind="stable")]

    def content(self, split: str) -> tuple[list[str], list[str]]:
        """The hashes of a split's pixels, and its labels."""
        rows = self.ordered(split)
        return self.images.digests(rows), self.dataset.table["label"].iloc[rows].tolist()

    @property
    def trains(self) -> bool:
        return any(origin.trains for origin in self.origins.values())


def _in_unit_range(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).contiguous() / 255


@contextmanager
def open_study(
    source: Source,
    *,
    data: PathName | None = None,
    out: PathName | None = None,
    quick: bool = False,
    set: Settings = (),
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Study]:
    """Writes nothing."""
    suite, place = load_suite(source, quick=quick, settings=set, data=data), place_of(source)
    suite = with_own_preprocessing(suite, place)
    machine = Machine.choose(Asked(device, batch_size, workers, scheduler), suite.dataset.size)
    folder = Path(out).expanduser() if out else Path("runs") / file_name(suite.name + "-quick" * quick)
    with plugged_in(suite, place), study_of(suite, place, quick, folder, machine) as study:
        _check_map_files(study.grid, study.dataset, place)
        yield study


@contextmanager
def study_of(
    suite: Suite, place: str, quick: bool, folder: Path, machine: Machine, dataset: Dataset | None = None
) -> Iterator[Study]:
    """Inside `plugged_in`. A worker gives the driver's data set."""
    with arithmetic(tf32=suite.arithmetic == "tf32"):
        grid, ordered = grid_of(suite, place), origins(suite, place)
        trains = any(origin.trains for origin in ordered.values())
        dataset = dataset or reconciled_dataset(suite, place, ordered)
        images = Images(dataset, folder / "cache", splits=("train", "val", "test") if trains else ("test",))
        yield Study(suite, place, quick, folder, machine, grid, ordered, dataset, images)


def _check_map_files(grid: Grid, dataset: Dataset, place: str) -> None:
    ids = dataset.table["image"].iloc[dataset.rows("test")].tolist()
    for explainer in grid.explainers:
        file_of, (options, _) = explainer.entry.from_file, explainer.entry.split(explainer.options)
        if file_of and not any(file_of(image, **options) for image in ids):
            raise Refusal(
                f"{place}: explainers.{explainer.label}: there is no map of any test image. "
                f"Name the files by image id, such as {ids[0]}.npy."
            )
