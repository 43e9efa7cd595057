"""Downloading a public data set."""

import shutil
import sys
import zipfile
from pathlib import Path

from filelock import FileLock

from harness.data.registry import DATASETS, Archive, Loader
from harness.refusal import Refusal, refusing

USER_AGENT = "saliency-harness"
"""Harvard Dataverse turns away that of `requests`."""


def fetch(name: str, folder: Path) -> Path:
    """Show a data set's licence, then download and unpack it.

    Args:
        name: A data set that has a public download, such as `isic2018`.
        folder: Where it goes. The folder appears only once it is complete; one with files is left as it is.

    Returns:
        The folder.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as parent:
        ...     (Path(parent, "herlev") / "smear2005").mkdir(parents=True)  # Downloaded before
        ...     fetch("herlev", Path(parent, "herlev")).name
        'herlev'
    """
    with refusing("fetch"):
        loader = DATASETS[name]
    if not loader.needs_root:
        raise Refusal(f'The data set "{name}" is generated when a suite runs. There is nothing to download.')
    if not loader.archives:
        raise Refusal(f'The data set "{name}" has no public download. {loader.directions()}')
    print(f"{loader.title}. Licence: {loader.licence or 'none stated'}", file=sys.stderr)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if folder.exists() and any(folder.iterdir()):
                print(f"{folder} is already there. Remove it to download it again.", file=sys.stderr)
            else:
                _install(loader, folder.resolve())
    except OSError as error:
        raise Refusal(f"{folder}: cannot be written ({error.strerror or error}).") from error
    return folder


def _install(loader: Loader, folder: Path) -> None:
    work = folder.with_name(f".{folder.name}.download")  # Finished archives outlive an interruption here.
    files = []
    for archive in loader.archives:
        try:
            files.append(_download(archive, work, loader))
        except Refusal as refusal:
            if not archive.optional:
                raise
            print(
                f"Going on without {archive.name}, since {refusal.__cause__}. "
                f"To add it later, download {archive.url} and unpack it into {folder}.",
                file=sys.stderr,
            )
    unpacked = work / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    unpacked.mkdir()
    for file in files:
        (_unpack if file.suffix == ".zip" else shutil.copy)(file, unpacked)
    if folder.exists():
        folder.rmdir()
    unpacked.rename(folder)
    shutil.rmtree(work)


def _download(archive: Archive, work: Path, loader: Loader) -> Path:
    import pooch  # Slow to import, and only this command needs it.

    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), headers={"User-Agent": USER_AGENT})
    by_hand = f"download it yourself from {loader.source or archive.url}"
    try:
        return Path(pooch.retrieve(archive.url, archive.checksum, archive.name, work, downloader=downloader))
    except ValueError as error:
        raise Refusal(f"{archive.url}: the download has the wrong hash. Try again, or {by_hand}.") from error
    except OSError as error:
        raise Refusal(f"{archive.url}: the download failed ({error}). Try again, or {by_hand}.") from error


def _unpack(file: Path, into: Path) -> None:
    print(f"Unpacking {file.name}", file=sys.stderr)
    try:
        with zipfile.ZipFile(file) as archive:
            archive.extractall(into)
    except zipfile.BadZipFile as error:
        file.unlink()
        raise Refusal(f"{file.name}: the download is no intact zip file ({error}). Try again.") from error
