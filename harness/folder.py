"""A run's folder has one study and one writer at a time: a run, or its reports. This imports no torch."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from harness.refusal import Refusal
from reports import Run, write_reports
from reports.anonymous import anonymised
from reports.atomic import replacing, sweep
from reports.schema import STORE_MARKER

MARKER, LOCK = Path(STORE_MARKER), Path("store", "lock")
WORK = ("cache", "checkpoints", "store")


def has_store(folder: Path) -> bool:
    return (folder / MARKER).is_file()


def check_folder(folder: Path, study: str) -> None:
    """Refuse a folder that holds another study, or files that are not a run's."""
    if has_store(folder):
        if (other := (folder / MARKER).read_text(encoding="utf-8", errors="replace")) not in (study, ""):
            raise Refusal(
                f'{folder} holds the study "{other}", not "{study}". '
                f"Choose another --out, or set `name: {other}` to continue that study."
            )
    elif folder.exists() and not (folder.is_dir() and _is_unused(folder)):
        raise Refusal(f"{folder} holds files that are not a run's. Choose a new or empty folder with --out.")


def _is_unused(folder: Path) -> bool:
    """Whether it holds only hidden files, and what a run makes before it can write its marker."""
    entries = (*folder.iterdir(), *folder.glob("store/*"))
    return all(entry in (folder / "store", folder / LOCK) or entry.name.startswith(".") for entry in entries)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        (folder / LOCK).parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise Refusal(
            f"{folder} is in use by another run or report. Wait for it to end, or use another folder."
        ) from None
    except OSError as error:
        raise Refusal(f"{folder} cannot be written ({error.strerror}). Choose another --out.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claim(folder: Path, study: str) -> Iterator[None]:
    """Lock the folder for this study. A new folder is removed again if the run is refused before any work."""
    check_folder(folder, study)
    is_new, is_abandoned = not folder.exists(), False
    try:
        with locked(folder):
            check_folder(folder, study)  # Another study may have been quicker.
            if not has_store(folder):
                with replacing(folder / MARKER) as temporary:
                    temporary.write_text(study, encoding="utf-8")
            sweep([*folder.iterdir(), *(path for name in WORK for path in (folder / name).rglob(".*"))])
            try:
                yield
            except Refusal:
                is_abandoned = is_new and not (folder / "cache").exists()  # No work has begun.
                raise
    finally:
        if is_abandoned:
            shutil.rmtree(folder / "store", ignore_errors=True)
            with suppress(OSError):
                folder.rmdir()


def report_again(
    folders: Sequence[Path], out: Path | None, formats: Sequence[str], *, anonymous: bool
) -> tuple[list[Run], list[Path]]:
    """The runs as they were reported, which is anonymised if asked, and the files that were written."""
    out = out or (folders[0] if len(folders) == 1 else folders[0].resolve().parent / "combined")
    with ExitStack() as locks:
        for folder in {folder.resolve(): folder for folder in folders}.values():
            if has_store(folder) and os.access(folder / "store", os.W_OK):
                locks.enter_context(locked(folder))
        try:
            runs = [anonymised(Run(folder)) if anonymous else Run(folder) for folder in folders]
            written = write_reports(runs, out, formats, anonymous=anonymous)
            sweep(written[0].parent.glob(".*"))
            return runs, written
        except ValueError as error:
            raise Refusal(str(error)) from error
        except OSError as error:
            raise Refusal(
                f"{error.filename or out}: cannot be written ({error.strerror}). "
                "Mend that, or choose another --out."
            ) from error
