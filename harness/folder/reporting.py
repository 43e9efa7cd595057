"""`harness report`: write the reports of stored runs again, while no other command uses their folders."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from harness.folder.claiming import has_store, locked
from harness.refusal import Refusal
from reports import Run, write_reports
from reports.anonymous import anonymised
from reports.atomic import sweep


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
