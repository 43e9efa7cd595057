"""Small results lie in one database; weights and maps in files beside it."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from harness.digests import digest
from harness.store.database import Database, open_database
from reports import replacing
from reports.publishing import file_digest

DATABASE = "results.sqlite"


class Store:
    def __init__(self, folder: Path, database: Database) -> None:
        self.folder, self.database = folder, database
        self.get_bytes, self.put_bytes = database.get, database.put

    def get(self, key: str) -> Any:
        return json.loads(self.get_bytes(key) or "null")

    def put(self, key: str, value: Any) -> None:
        self.put_bytes(key, json.dumps(value).encode())

    def file(self, kind: str, key: str, suffix: str) -> Path:
        return self.folder / kind / f"{key}{suffix}"

    @contextmanager
    def writing(self, file: Path) -> Iterator[Path]:
        """Yield the path to write to. The file's hash is kept, by which damage will show."""
        with replacing(file) as temporary:
            yield temporary
            self.put(_hash_key(file), file_digest(temporary))

    def put_array(self, file: Path, array: np.ndarray) -> None:
        np.save(content := BytesIO(), array)  # On a full disk, NumPy's own writing may fail in silence.
        with self.writing(file) as temporary:
            temporary.write_bytes(content.getbuffer())

    def array(self, file: Path) -> Path | np.ndarray:
        """An array that was put there, or the file to read it from."""
        return file

    def is_damaged(self, file: Path) -> bool:
        """Whether it is known to have been written, and is no longer what it was."""
        written = self.get(_hash_key(file))
        return written is not None and not (file.is_file() and file_digest(file) == written)

    def has_array(self, file: Path) -> bool:
        try:
            return not self.is_damaged(file) and np.load(file, mmap_mode="r") is not None
        except (OSError, ValueError, EOFError):
            return False


class MemoryStore(Store):
    """For a study that writes nothing. Its files are only names."""

    def __init__(self) -> None:
        self.folder, self._arrays = Path(os.devnull), dict[Path, np.ndarray]()
        values: dict[str, bytes] = {}
        self.get_bytes, self.put_bytes = values.get, values.__setitem__  # type: ignore[assignment]

    def put_array(self, file: Path, array: np.ndarray) -> None:
        self._arrays[file] = array.copy()

    def array(self, file: Path) -> np.ndarray:
        return self._arrays[file]

    def has_array(self, file: Path) -> bool:
        return file in self._arrays


def _hash_key(file: Path) -> str:
    return digest("hash of", file.parent.name, file.name)


@contextmanager
def open_store(run: Path, *, keep: bool = True) -> Iterator[Store]:
    """Without `keep`, it works on a copy of the database, and the run's folder stays as it is."""
    folder = home = run.resolve() / "store"
    with ExitStack() as stack:
        if not keep:
            home = Path(stack.enter_context(TemporaryDirectory()))
            for file in sorted(folder.glob(f"{DATABASE}*")):
                with suppress(FileNotFoundError):  # The log of a run that has just ended
                    shutil.copyfile(file, home / file.name)
        yield Store(folder, stack.enter_context(open_database(home / DATABASE)))
