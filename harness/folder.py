"""A run's folder: one study and one writer at a time, and never over a user's files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from harness.refusal import Refusal
from reports import replacing


def check_folder(folder: Path, study: str) -> None:
    marker = folder / "store" / "study.txt"
    if marker.is_file():
        if (other := marker.read_text(encoding="utf-8")) != study:
            raise Refusal(
                f'{folder} holds the study "{other}", not "{study}". '
                f"Choose another --out, or set `name: {other}` to continue that study."
            )
    elif folder.exists() and (not folder.is_dir() or any(_is_users(entry) for entry in folder.iterdir())):
        raise Refusal(f"{folder} holds files that are not a run's. Choose a new or empty folder with --out.")


def _is_users(entry: Path) -> bool:
    return not entry.name.startswith(".") and entry.name != "store"


@contextmanager
def claim(folder: Path, study: str) -> Iterator[None]:
    check_folder(folder, study)
    is_new, store = not folder.exists(), folder / "store"
    lock = FileLock(store / "lock", blocking=False)
    try:
        store.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise Refusal(f"{folder} is in use by another run. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise Refusal(f"{folder} cannot be written ({error.strerror}). Choose another --out.") from error
    try:
        with replacing(store / "study.txt") as temporary:
            temporary.write_text(study, encoding="utf-8")
        yield
    except Refusal:
        if is_new and not (folder / "cache").exists():  # No work has begun.
            lock.release()
            shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        lock.release()
