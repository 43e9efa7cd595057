"""Write out of sight and then move into place, so that no reader ever sees half of a file."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

PARTIAL = re.compile(r"\.partial-[0-9a-f]{32}")


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it into place if the block succeeds."""
    path = Path(path)
    # Same suffix, because NumPy and Pillow go by it.
    with _partial(path.parent, path.suffix, shown=path) as temporary:
        yield temporary
        temporary.replace(path)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `folder`."""
    with _partial(folder, "", shown=folder) as draft:
        draft.mkdir()
        yield draft


def sweep(paths: Iterable[Path]) -> None:
    """Remove those that are temporary, such as a killed process leaves."""
    for path in [path for path in paths if PARTIAL.match(path.name)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def _partial(folder: Path, suffix: str, shown: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    temporary = folder / f".partial-{uuid4().hex}{suffix}"
    try:
        yield temporary
    except OSError as error:
        # A failed write names no file, or one that is about to go.
        if error.filename is None or temporary.name in f"{error.filename}{error.filename2}":
            raise OSError(error.errno, error.strerror or str(error), str(shown)) from error
        raise
    finally:
        sweep([temporary])
