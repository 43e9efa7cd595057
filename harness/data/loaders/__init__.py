"""The built-in data sets. Importing a module registers its loader."""

from harness.data.loaders import (
    aptos2019,
    covidx,
    folder,
    herlev,
    imagenet,
    isic2018,
    medmnist,
    phantoms,
    table,
    vindr_cxr,
)

__all__ = [
    "aptos2019",
    "covidx",
    "folder",
    "herlev",
    "imagenet",
    "isic2018",
    "medmnist",
    "phantoms",
    "table",
    "vindr_cxr",
]
