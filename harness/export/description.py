"""run.json: what was run, on what, and what each name in the tables means."""

import json
import platform
from collections import Counter
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.cells import ChosenMetric
from harness.cohort import Cohort
from harness.models import Model
from harness.scoring import Scoring
from harness.store import digest
from harness.study import Study
from reports import FORMAT_VERSION

DESCRIPTION = "run.json"
PACKAGES = ("saliency-harness", "torch", "timm", "quantus", "captum", "zennit", "shap", "numpy", "pillow")


def write_description(folder: Path, study: Study, cohort: Cohort, scorings: list[Scoring]) -> Path:
    description = {
        "format_version": FORMAT_VERSION,
        "name": study.suite.name,
        "quick": study.quick,
        "suite": study.suite.model_dump(exclude_none=True),
        "packages": {"python": platform.python_version()} | _versions(),
        "hardware": study.machine.describe(),
        "dataset": _dataset(study),
        "cohort": _cohort(study, cohort),
        "models": {scoring.model.name: _model(scoring.model) for scoring in scorings},
        "explainers": {
            e.label: {
                "method": e.entry.name,
                "tag": e.tag,
                "remark": e.remark,
                "kind": e.entry.kind,
                "reference": e.entry.reference,
                "options": e.options,
            }
            for e in study.grid.explainers
        },
        "metrics": {metric.label: _metric(metric, study, scorings) for metric in study.grid.metrics},
    }
    file = folder / DESCRIPTION
    file.write_text(json.dumps(description, indent=1, ensure_ascii=False, default=str), encoding="utf-8")
    return file


def _versions() -> dict[str, str]:
    """Of those that are installed: this one need not be, in a checkout."""
    return {name: found.version for name in PACKAGES for found in distributions(name=name)}


def _dataset(study: Study) -> dict[str, Any]:
    dataset = study.dataset
    content = [study.content(split) for split in study.images.splits]
    facts = {key: getattr(dataset, key) for key in ("name", "title", "classes", "multilabel", "size")}
    return facts | {"hash": digest(content)}


def _cohort(study: Study, cohort: Cohort) -> dict[str, Any]:
    counts = Counter(cohort.labels.tolist())
    return study.suite.cohort.model_dump() | {
        "images": len(cohort.positions),
        "classes": {study.dataset.classes[index]: counts[index] for index in sorted(counts)},
        "eligible": cohort.eligible,
        "test_images": len(study.dataset.rows("test")),
        "without_label": cohort.without_label,
    }


def _model(model: Model) -> dict[str, Any]:
    return {
        "id": model.id,
        "title": model.spec.title or model.facts.title,
        "arch": model.spec.arch,
        **model.facts.card.model_dump(include={"variant", "link", "mean", "std"}),
        "pretraining": model.pretraining,
        "training": asdict(model.recipe) if model.origin.trains else None,
        "blocks": model.facts.blocks,
        "hash": model.facts.digest,
    }


def _metric(metric: ChosenMetric, study: Study, scorings: list[Scoring]) -> dict[str, Any]:
    entry = metric.entry
    chance, (x_label, y_label) = entry.chance_with(metric.options), entry.axes_with(metric.options)
    return {
        "method": entry.name,
        "title": entry.title if metric.label == entry.name else metric.label,
        "family": entry.family,
        "better": entry.better,
        "chance": _mask_share(study, scorings) if chance == "mask_share" else chance,
        "summary": entry.summarised_by,
        "per": entry.per,
        "x_label": x_label,
        "y_label": y_label,
        "reference": entry.reference,
        "across_models": entry.across_models,
        "quantus": entry.is_after_quantus,
        "quantus_values": entry.quantus_values,
        "options": metric.options,
    }


def _mask_share(study: Study, scorings: list[Scoring]) -> float | None:
    masks = (study.images.mask(member.row, member.target) for member in scorings[0].cohort)
    shares = [mask.mean() for mask in masks if mask is not None and mask.any()]
    return fmean(shares) if shares else None
