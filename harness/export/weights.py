"""models/: trained weights under their model's name."""

from collections.abc import Iterable
from pathlib import Path

from harness.export.description import DESCRIPTION
from harness.folder.publishing import RESULTS, Published
from harness.models import Model


def stored_weights(models: Iterable[Model]) -> dict[str, Path]:
    return {model.exported_name: model.weights_file for model in models if model.origin.trains}


def export_early(model: Model) -> None:
    """As soon as it has trained, unless the tables in the folder still describe its earlier weights."""
    folder = model.study.folder
    if not ((folder / DESCRIPTION).exists() and (folder / model.exported_name).exists()):
        results = Published(folder, RESULTS)
        results.publish(stored_weights([model]), spare=results.hashes.keys() - {model.exported_name})
