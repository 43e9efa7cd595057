"""A run without anything that could point to a patient. Its reports have only aggregates to show."""

import re
from copy import copy
from dataclasses import replace
from typing import Any

from reports.maps import Maps
from reports.run import Run
from reports.schema import StudyInfo
from reports.statistics.subgroups import CLASS

WITHHELD = "(withheld)"
PLAIN_STATUS = r"[a-z_]+"
PATH = re.compile(r"[/\\]|\.[A-Za-z]")


def anonymised(run: Run) -> Run:
    """Ids are shown only beside pictures, so they go with the maps.

    An error's text can quote a file's name, a subgroup column can hold anything, and a class's mean map
    can be one patient's.
    """
    if run.is_anonymous:
        return run
    hidden, status = copy(run), run.scores["status"]
    hidden.shortcuts = replace(run.shortcuts, mean_maps={})
    hidden.maps, hidden.is_anonymous = Maps(), True
    hidden.subgroups = run.subgroups[run.subgroups["column"] == CLASS]
    hidden.scores = run.scores.assign(status=status.where(status.str.fullmatch(PLAIN_STATUS), "error"))
    hidden.info = {}
    described = run.study.model_dump()
    for entry in (*described["explainers"].values(), *described["metrics"].values()):
        entry["options"] = {} if entry["method"] == "precomputed" else _without_paths(entry["options"])
    for model in described["models"].values():
        model |= _without_paths({"pretraining": model["pretraining"]})
    hidden.study = StudyInfo.model_validate(described)
    return hidden


def _without_paths(options: dict[str, Any]) -> dict[str, Any]:
    return {key: WITHHELD if PATH.search(str(value)) else value for key, value in options.items()}
