"""Put a set of files into a folder where the user also keeps things, without ever overwriting the user's.

A hidden record in the folder holds the hash of each file that was written. A file that is not in the record,
or has changed since, is the user's.
"""

import hashlib
import json
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from tqdm import tqdm

from reports.atomic import drafting, replacing

RESULTS, REPORTS = "results", "reports"
"""The two sets of files: what a run exports from its store, and what is derived from those."""
ASIDE = "set-aside"


class Published:
    """The files of one set that were written into a folder."""

    def __init__(self, folder: Path, kind: str, *, in_run: bool = True) -> None:
        """In a run's folder, a user's file that is in the way is set aside. Elsewhere it is refused."""
        self.folder, self._record, self._in_run = folder, folder / f".{kind}.json", in_run
        self.hashes = self._recorded()
        """Each file's hash by its name. While a file is being replaced, both the old and the new hash."""

    def intact(self) -> dict[str, Path]:
        """The files that are still as they were written."""
        return {name: self.folder / name for name in self.hashes if self._hash(name) in self.hashes[name]}

    def publish(
        self, files: Mapping[str, Path], *, spare: Collection[str] = (), outdates: "Published | None" = None
    ) -> None:
        """Copy `files` into the folder under their names, and delete the rest of the earlier set.

        The last file is deleted first and written last, so that half of a set is never taken for a whole one.
        Earlier files named in `spare` stay. The set `outdates` was derived from this one, and goes if this
        one changes.
        """
        wanted = {name: file_digest(file) for name, file in files.items()}
        found = {name: self._hash(name) for name in (*wanted, *self.hashes) if name not in spare}
        ours = {name for name, content in found.items() if content in self.hashes.get(name, ())}
        changed, gone = {name for name in wanted if found[name] != wanted[name]}, ours - wanted.keys()
        in_the_way = sorted(name for name in changed - ours if found[name] is not None)
        if in_the_way and not self._in_run:
            raise ValueError(
                f"{self.folder}: {', '.join(in_the_way)} would be overwritten, and may hold your own work. "
                "Move or delete that, or choose another --out."
            )
        if changed or gone:
            *_, last = files
            names = [name for name in files if name in changed or name == last]
            with drafting(self.folder) as draft:
                copies = {name: shutil.copyfile(files[name], draft / str(i)) for i, name in enumerate(names)}
                self._write_record(self.hashes | {n: [wanted[n], *self.hashes.get(n, ())] for n in names})
                if outdates:
                    outdates._remove(outdates.intact())
                self._set_aside(in_the_way)
                self._remove([*reversed(names), *gone])
                for name, copy in copies.items():
                    (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(copy, self.folder / name)
        spared = {name: hashes for name, hashes in self.hashes.items() if name in spare}
        self._write_record(spared | {name: [content] for name, content in wanted.items()})

    def _hash(self, name: str) -> str | None:
        path = self.folder / name
        return file_digest(path) if path.is_file() else "a folder" if path.exists() else None

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # Folders that are now empty go too.
                for parent in Path(name).parents[:-1]:
                    (self.folder / parent).rmdir()

    def _set_aside(self, names: list[str]) -> None:
        if names:
            aside = next(path for n in count(1) if not (path := self.folder / ASIDE / str(n)).exists())
            for name in names:
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.folder / name, aside / name)
            what = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
            message = f"Moved {what} to {aside}: not as the harness wrote it, and the name is needed."
            tqdm.write(message, file=sys.stderr)

    def _recorded(self) -> dict[str, list[str]]:
        try:
            record = {name: list(hashes) for name, hashes in json.loads(self._record.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}
        return {name: hashes for name, hashes in record.items() if _is_inside(name)}

    def _write_record(self, hashes: dict[str, list[str]]) -> None:
        if hashes != self.hashes:
            with replacing(self._record) as temporary:
                temporary.write_text(json.dumps(hashes), encoding="utf-8")
            self.hashes = hashes


def _is_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def files_in(draft: Path) -> dict[str, Path]:
    return {file.relative_to(draft).as_posix(): file for file in sorted(draft.rglob("*")) if file.is_file()}


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
