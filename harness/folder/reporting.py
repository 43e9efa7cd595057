"""Write reports into a run's folder, or into one of the user's."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from harness.folder.claiming import has_store, locked
from harness.folder.publishing import REPORTS, Published, files_in
from harness.refusal import Refusal
from reports import Run, write_reports
from reports.atomic import drafting, sweep
from reports.output import FORMATS, anonymous_folder, revealing_files
from reports.render.figures import drawn_in


def publish_reports(
    runs: Sequence[Run], out: Path, formats: Sequence[str] = FORMATS, *, anonymous: bool = False
) -> int:
    """Returns how many files were written."""
    published = Published(out, REPORTS, in_run=_is_run(out))
    if not published.hashes:
        published.adopt(drawn_in(out / "figures"))
    if anonymous and (staying := sorted(set(revealing_files(out)) - set(published.intact().values()))):
        raise Refusal(
            f"{out}: {', '.join(file.name for file in staying)} of an earlier report may show patients, and "
            "may hold your own work. Move or delete that, or choose another --out."
        )
    with drafting(out) as draft:
        # So that other formats stay, and a figure that has not changed is not drawn again.
        for name, file in () if anonymous else published.intact().items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / name)
        written = write_reports(runs, draft, formats, anonymous=anonymous)
        published.publish(files_in(draft))
    return len(written)


def report_again(
    folders: Sequence[Path], out: Path | None, formats: Sequence[str], *, anonymous: bool
) -> tuple[list[Run], Path, int]:
    """`harness report`: the runs, where their reports went, and how many files those are."""
    distinct = {folder.resolve(): folder for folder in folders}
    out = out or (folders[0] if len(folders) == 1 else folders[0].resolve().parent / "combined")
    if _is_run(out) and out.resolve() not in distinct:
        raise Refusal(f"{out} holds another run, whose reports would be overwritten. Choose another --out.")
    out = anonymous_folder(out) if anonymous else out
    with ExitStack() as locks:
        for folder in distinct.values():
            if has_store(folder) and os.access(folder / "store", os.W_OK):
                locks.enter_context(locked(folder))
        try:
            runs = [Run(folder) for folder in folders]
            sweep(out.glob(".*"))
            return runs, out, publish_reports(runs, out, formats, anonymous=anonymous)
        except ValueError as error:
            raise Refusal(str(error)) from error
        except OSError as error:
            raise Refusal(
                f"{error.filename or out}: cannot be written ({error.strerror}). "
                "Mend that, or choose another --out."
            ) from error


def _is_run(folder: Path) -> bool:
    return has_store(folder) or (folder / "run.json").exists()
