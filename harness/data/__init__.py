"""Data sets: a table with a row an image, and the images decoded once into a cache."""

from harness.data import loaders
from harness.data.dataset import Dataset
from harness.data.fetching import fetch
from harness.data.listing import Listing
from harness.data.loading import load_dataset
from harness.data.pixels.images import Images
from harness.data.registry import DATASETS, Archive, Loader, register_dataset
from harness.data.tables.sheets import read_sheet

__all__ = [
    "DATASETS",
    "Archive",
    "Dataset",
    "Images",
    "Listing",
    "Loader",
    "fetch",
    "load_dataset",
    "loaders",
    "read_sheet",
    "register_dataset",
]
