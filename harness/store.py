"""Everything a run has computed, each result under the hash of all that decides it."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness.refusal import Refusal

COMMIT_SECONDS = 1.0


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()[:32]


def _plain(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Store:
    """Small results lie in one SQLite table; weights and maps in files beside it."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder, self._connection = folder, connection
        self._committed = time.monotonic()

    def get_bytes(self, key: str) -> bytes | None:
        row = self._connection.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put_bytes(self, key: str, value: bytes) -> None:
        self._connection.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", (key, value))
        if time.monotonic() - self._committed > COMMIT_SECONDS:
            self.commit()

    def get(self, key: str) -> Any:
        return json.loads(self.get_bytes(key) or "null")

    def put(self, key: str, value: Any) -> None:
        self.put_bytes(key, json.dumps(value).encode())

    def commit(self) -> None:
        self._connection.commit()
        self._committed = time.monotonic()

    def file(self, kind: str, key: str, suffix: str) -> Path:
        return self.folder / kind / f"{key}{suffix}"


@contextmanager
def open_store(run: Path, *, keep: bool = True) -> Iterator[Store]:
    """Without `keep`, it works on a copy in memory and the run's folder stays as it is."""
    folder = run.resolve() / "store"
    file = folder / "results.sqlite"
    with closing(sqlite3.connect(file if keep else ":memory:")) as connection:
        try:
            if not keep and file.exists():
                with closing(sqlite3.connect(file)) as original:
                    original.backup(connection)
            connection.execute(
                "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID"
            )
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise Refusal(f"{file} is damaged. Delete it and run again: trained weights are kept.") from error
        try:
            yield Store(folder, connection)
        finally:
            connection.commit()
