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
    """Yield a temporary path beside `path`, and move it into place if the block succeeds.

    Args:
        path: The file to write or replace. Its folder is made if need be.

    Yields:
        The path to write to.

    Example:
        >>> import tempfile
        >>> with replacing(file := Path(tempfile.mkdtemp(), "note.txt")) as temporary:
        ...     _ = temporary.write_text("whole")
        >>> file.read_text()
        'whole'
    """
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
    """Remove the temporary files and folders among these, which a killed process may have left."""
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
        # Name the real file: the error names none, or the temporary one.
        if error.filename is None or temporary.name in f"{error.filename}{error.filename2}":
            raise OSError(error.errno, error.strerror or str(error), str(shown)) from error
        raise
    finally:
        sweep([temporary])
