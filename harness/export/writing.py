"""Write a run's files into its folder."""

import json
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL.Image import Image

from harness.stages.models import Model
from reports import Run, write_table
from reports.atomic import drafting
from reports.maps import Held, PlacedMap, read
from reports.placement import Placement
from reports.publishing import REPORTS, RESULTS, Published, files_in
from reports.schema import DESCRIPTION


def export(run: Run, models: Sequence[Model], folder: Path) -> None:
    """Write the assembled run, and the weights of the models that it trained."""
    write_run(run, folder, _trained_weights(models), _inputs(models))


def write_run(run: Run, folder: Path, weights: dict[str, Path], inputs: set[Path]) -> None:
    """Write a run that is in memory, with these further files by their name in the folder.

    What an earlier run exported goes, unless it is among the `inputs` or in a folder that is.
    """
    with drafting(folder) as draft:
        for name, table in run.tables.items():
            write_table(table, draft / f"{name}.csv")
        files = files_in(draft) | {name: _saved(item, draft / name) for name, item in run.maps.held.items()}
        (draft / DESCRIPTION).write_text(json.dumps(run.info, indent=1, ensure_ascii=False), encoding="utf-8")
        # run.json comes last, since a folder without it is no finished run.
        files |= weights | {DESCRIPTION: draft / DESCRIPTION}
        results, home = Published(folder, RESULTS), folder.resolve()
        read = {name for name in results.hashes if inputs & {home / name, (home / name).parent}}
        results.publish(files, spare=read - files.keys(), outdates=Published(folder, REPORTS))


def export_early(model: Model) -> None:
    """Write a model's weights once it has trained, unless the folder's tables describe its earlier ones."""
    folder = model.store.folder.parent
    if not ((folder / DESCRIPTION).exists() and (folder / model.exported_name).exists()):
        results = Published(folder, RESULTS)
        results.publish(_trained_weights([model]), spare=results.hashes.keys() - {model.exported_name})


def _saved(item: Held, path: Path) -> Path:
    """The file that holds a map or picture: the store's own, or else `path`."""
    if isinstance(item, Path):
        return item
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(item, Image):
        item.save(path, compress_level=1)
    elif isinstance(item, Placement):
        path.write_text(json.dumps(item._asdict()), encoding="utf-8")
    elif isinstance(item, PlacedMap):
        item.placement.on_scan(read(item.map)).to_filename(path)
    else:
        np.save(content := BytesIO(), read(item))  # On a full disk, NumPy's own writing may fail in silence.
        path.write_bytes(content.getbuffer())
    return path


def _trained_weights(models: Iterable[Model]) -> dict[str, Path]:
    return {model.exported_name: model.weights_file for model in models if model.origin.trains}


def _inputs(models: Sequence[Model]) -> set[Path]:
    """The weight files, and the folders of maps, that the suite reads."""
    sources = [model.origin.source for model in models]
    sources += [explainer.options.get("folder") for explainer in models[0].suite.explainers.values()]
    return {Path(source) for source in sources if isinstance(source, str | Path)}
