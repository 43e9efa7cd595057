"""The ImageNet-1k validation set."""

from importlib.metadata import distribution
from pathlib import Path

import pandas as pd

from harness.data.files import image_files, subfolders
from harness.data.listing import Listing
from harness.data.registry import register_dataset


@register_dataset(
    "imagenet",
    title="ImageNet",
    resize="crop",
    layout="val/<wnid>/*.JPEG",
    source="https://www.image-net.org/download.php (login)",
)
def imagenet(root: Path) -> Listing:
    """The validation images of ImageNet's 1,000 classes, as the test split."""
    wnids = _wnids()
    folders = subfolders(root)
    if not {folder.name for folder in folders} & set(wnids):  # Otherwise the root is val/ itself.
        folders = subfolders(root / "val")
    rows = [(file, folder.name, "test") for folder in folders for file in image_files(folder)]
    return Listing(pd.DataFrame(rows, columns=["file", "label", "split"]), wnids)


def _wnids() -> list[str]:
    """Read from timm's files, since importing timm imports torch."""
    file = distribution("timm").locate_file("timm/data/_info/imagenet_synsets.txt")
    return Path(str(file)).read_text(encoding="ascii").split()
