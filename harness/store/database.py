"""Keys and values in SQLite. A value outlives a kill from the moment it is put, and is never read damaged."""

import errno
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from harness import progress
from reports import replacing

SCHEMA = "CREATE TABLE results (key TEXT PRIMARY KEY, value BLOB, checksum INTEGER) WITHOUT ROWID"
WITHOUT_LOCKS = "vfs=win32-none" if os.name == "nt" else "vfs=unix-none"
"""The run's folder has a lock of its own, and SQLite's fail on a file system without them, such as Lustre."""
INSERT = "INSERT OR REPLACE INTO results VALUES (?, ?, ?)"
MACHINE_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, key: str) -> bytes | None:
        row = self._connection.execute("SELECT value, checksum FROM results WHERE key = ?", (key,)).fetchone()
        return row[0] if row and isinstance(row[0], bytes) and row[1] == _checksum(key, row[0]) else None

    def starting_with(self, start: bytes) -> list[bytes]:
        """Every value that begins so. It reads the whole database."""
        rows = self._connection.execute(
            "SELECT key FROM results WHERE substr(value, 1, ?) = ?", (len(start), start)
        )
        return [value for (key,) in rows.fetchall() if (value := self.get(key))]

    def put(self, key: str, value: bytes) -> None:
        self._connection.execute(INSERT, (key, value, _checksum(key, value)))


@contextmanager
def open_database(file: Path) -> Iterator[Database]:
    """What SQLite cannot do, as on a full disk, is an OSError like that of any other file."""
    try:
        if not _is_sound(file):
            _rebuild(file)
        with _connected(file) as connection:
            # With a write-ahead log, a commit does not wait for the disk.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            yield Database(connection)
    except sqlite3.Error as error:
        if _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):  # The second is a quota's.
            raise OSError(errno.ENOSPC, str(error), str(file)) from error
        raise OSError(errno.EIO, str(error), str(file)) from error


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))


@contextmanager
def _connected(file: Path) -> Iterator[sqlite3.Connection]:
    address = f"{file.absolute().as_uri()}?{WITHOUT_LOCKS}"
    with closing(sqlite3.connect(address, isolation_level=None, uri=True)) as connection:
        connection.text_factory = lambda text: text.decode(errors="replace")
        # The log then needs no shared memory, which a network file system lacks.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        yield connection


@contextmanager
def _until_damage() -> Iterator[None]:
    try:
        with suppress(UnicodeDecodeError):  # SQLite's message may quote the damage.
            yield
    except sqlite3.DatabaseError as error:
        if _code(error) in MACHINE_FAULTS:
            raise


def _is_sound(file: Path) -> bool:
    if not file.exists():
        return False
    with _until_damage(), _connected(file) as connection:
        if connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",):
            connection.executescript("BEGIN; DELETE FROM results WHERE key = ''; ROLLBACK")  # Is it writable?
            return connection.execute("SELECT sql FROM sqlite_master").fetchall() == [(SCHEMA,)]
    progress.say(f"{file.name} is damaged. What can be read of it is kept, and the rest is computed again.")
    return False


def _rebuild(file: Path) -> None:
    with replacing(file) as temporary:
        with _connected(temporary) as connection:
            connection.executescript(f"PRAGMA journal_mode = OFF; BEGIN; {SCHEMA}")
            connection.executemany(INSERT, _readable_rows(file) if file.exists() else ())
            connection.commit()
        for log in file.parent.glob(f"{file.name}-*"):
            log.unlink()


def _readable_rows(file: Path) -> Iterator[tuple[str, bytes, int]]:
    """By the first digits of their keys, so that a damaged page costs little more than its own rows."""
    with _until_damage(), _connected(file) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # Otherwise nothing is read of a file cut short.
        for bounds in pairwise([*map("{:03x}".format, range(16**3)), "~"]):
            with _until_damage():
                rows = connection.execute(
                    "SELECT key, value, checksum FROM results WHERE key >= ? AND key < ?", bounds
                )
                yield from (row for row in rows if isinstance(row[0], str) and isinstance(row[1], bytes))
