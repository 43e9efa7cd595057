"""Opening a study: from a suite and the command's options to all that a run or a plan works with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from harness.data import Dataset, Images
from harness.evaluation.selection import Selection
from harness.refusal import Refusal
from harness.study.choosing import selection_of
from harness.study.data import Data
from harness.study.machine import Machine, MachineOptions
from harness.study.origins import Origin, no_model, origins, with_folds
from harness.study.plugins import plugged_in
from harness.study.reconciling import reconciled_dataset, refuse_seen_folds, with_own_preprocessing
from harness.suite.loading import Settings, Source, load_suite, place_of
from harness.suite.schema import Suite
from harness.suite.standard import with_standard
from model_zoo.devices import arithmetic
from reports import file_name

PathName = str | PathLike[str]


@dataclass(frozen=True)
class Study:
    suite: Suite
    place: str
    """What messages call the suite."""
    quick: bool
    folder: Path | None
    """None for a study that writes nothing."""
    machine: Machine
    selection: Selection
    origins: list[Origin]
    """Of each model or replicate, after the one that it starts from."""
    data: Data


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
    machine = Machine.choose(MachineOptions(device, batch_size, workers, scheduler), suite.dataset.size)
    folder = Path(out).expanduser() if out else Path("runs") / file_name(suite.name + "-quick" * quick)
    with plugged_in(suite, place), study_of(suite, place, quick, folder, machine) as study:
        _check_map_files(study.selection, study.data.dataset, place)
        yield study


@contextmanager
def study_of(
    suite: Suite, place: str, quick: bool, folder: Path, machine: Machine, dataset: Dataset | None = None
) -> Iterator[Study]:
    """Inside `plugged_in`. A worker gives the driver's data set."""
    with arithmetic(tf32=suite.arithmetic == "tf32"):
        # What is wrong with the suite is found before the data is read.
        selection, ordered = selection_of(with_standard(suite, has_masks=False), place), origins(suite, place)
        dataset = dataset or reconciled_dataset(suite, place, ordered)
        if "metrics" not in suite.model_fields_set:
            selection = selection_of(with_standard(suite, has_masks=dataset.has_masks), place)
        ordered = with_folds(ordered, suite, dataset, place) or [no_model(dataset)]
        refuse_seen_folds(ordered, dataset, place)
        splits = ("train", "val", "test") if any(origin.trains for origin in ordered) else ("test",)
        data = Data(dataset, Images(dataset, folder / "cache", splits), splits, machine.device, suite.seed)
        suite = with_standard(suite, has_masks=dataset.has_masks)
        yield Study(suite, place, quick, folder, machine, selection, ordered, data)


def _check_map_files(selection: Selection, dataset: Dataset, place: str) -> None:
    ids = dataset.table["image"].iloc[dataset.rows("test")].tolist()
    for explainer in selection.explainers:
        file_of, (options, _) = explainer.entry.from_file, explainer.entry.split(explainer.options)
        if file_of and not any(file_of(image, **options) for image in ids):
            raise Refusal(
                f"{place}: explainers.{explainer.label}: there is no map of any test image. "
                f"Name the files by image id, such as {ids[0]}.npy."
            )
