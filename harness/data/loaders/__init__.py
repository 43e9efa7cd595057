"""The built-in data sets. Importing a module registers its loader."""

from harness.data.loaders import isic2018, phantoms, table

__all__ = ["isic2018", "phantoms", "table"]
