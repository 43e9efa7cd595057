"""Write a run's files from what the store holds."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from harness.cohort import Cohort
from harness.export.description import DESCRIPTION, write_description
from harness.export.maps import stored_maps, write_pictures
from harness.export.tables import write_tables
from harness.export.weights import stored_weights
from harness.folder.publishing import REPORTS, RESULTS, Published, files_in
from harness.retraining import Retraining
from harness.scoring import Scoring
from harness.study import Study
from reports.atomic import drafting

LISTED_MAPS = "exported maps"
"""Where the store of one of the first runs names its files in maps/."""


def export(
    study: Study,
    cohort: Cohort,
    scorings: list[Scoring],
    retrained: Mapping[str, Retraining],
    logits: dict[str, Tensor],
) -> None:
    """Files of an earlier model, explainer or cohort go, unless the suite reads them."""
    store = scorings[0].store
    with drafting(study.folder) as draft:
        write_tables(draft, study, scorings, retrained, logits)
        write_pictures(draft, study, scorings[0].cohort)
        files = files_in(draft) | stored_maps(scorings) | stored_weights(s.model for s in scorings)
        # Last, since a folder without it is no finished run.
        files[DESCRIPTION] = write_description(draft, study, cohort, scorings)
        results, inputs = Published(study.folder, RESULTS), _inputs(study)
        results.adopt(study.folder / "maps" / name for name in store.get(LISTED_MAPS) or ())
        folder = study.folder.resolve()
        read = {
            name for name in results.hashes if not inputs.isdisjoint((folder / name, (folder / name).parent))
        }
        results.publish(files, spare=read - files.keys(), outdates=Published(study.folder, REPORTS))
    store.put(LISTED_MAPS, None)


def _inputs(study: Study) -> set[Path]:
    """Weight files, and folders of maps."""
    sources = [origin.source for origin in study.origins.values()]
    sources += [explainer.options.get("folder") for explainer in study.suite.explainers.values()]
    return {Path(source) for source in sources if isinstance(source, str | Path)}
