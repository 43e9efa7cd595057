"""run.json: what was run, on what, and what each name in the tables means."""

import platform
from collections import Counter
from dataclasses import asdict
from importlib.metadata import distributions
from statistics import fmean
from typing import Any

from harness.cells import ChosenExplainer, ChosenMetric
from harness.cohort import Cohort
from harness.models import Model
from harness.scoring import Scoring
from harness.store import digest
from harness.study import Study
from reports.schema import CohortInfo, DatasetInfo, ExplainerInfo, MetricInfo, ModelInfo, StudyInfo, SuiteInfo

PACKAGES = ("saliency-harness", "torch", "timm", "quantus", "captum", "zennit", "shap", "numpy", "pillow")


def describe(study: Study, cohort: Cohort, scorings: list[Scoring]) -> dict[str, Any]:
    """The content of run.json: what the schema declares, and all of the suite."""
    suite = study.suite.model_dump(exclude_none=True)
    described = StudyInfo(
        name=study.suite.name,
        quick=study.quick,
        suite=SuiteInfo.model_validate(suite),
        packages={"python": platform.python_version()} | _versions(),
        hardware=study.machine.describe(),
        dataset=_dataset(study),
        cohort=_cohort(study, cohort),
        models={scoring.model.name: _model(scoring.model) for scoring in scorings},
        explainers={explainer.label: _explainer(explainer) for explainer in study.grid.explainers},
        metrics={metric.label: _metric(metric, study, scorings) for metric in study.grid.metrics},
    ).model_dump()
    return described | {"suite": suite, "cohort": study.suite.cohort.model_dump() | described["cohort"]}


def _versions() -> dict[str, str]:
    """Of the packages that are installed. In a checkout, saliency-harness itself need not be."""
    return {name: found.version for name in PACKAGES for found in distributions(name=name)}


def _dataset(study: Study) -> DatasetInfo:
    dataset = study.dataset
    content = [study.content(split) for split in study.images.splits]
    facts = {key: getattr(dataset, key) for key in DatasetInfo.model_fields if hasattr(dataset, key)}
    return DatasetInfo(**facts, hash=digest(content))


def _cohort(study: Study, cohort: Cohort) -> CohortInfo:
    counts = Counter(cohort.labels.tolist())
    return CohortInfo(
        select=study.suite.cohort.select,
        target=study.suite.cohort.target,
        images=len(cohort.positions),
        classes={study.dataset.classes[index]: counts[index] for index in sorted(counts)},
        eligible=cohort.eligible,
        test_images=len(study.dataset.rows("test")),
        without_label=cohort.without_label,
    )


def _model(model: Model) -> ModelInfo:
    return ModelInfo(
        id=model.id,
        title=model.spec.title or model.facts.title,
        arch=model.spec.arch or "",
        **model.facts.card.model_dump(include={"variant", "mean", "std"}),
        **model.description(model.facts),
        pretraining=model.pretraining,
        training=asdict(model.recipe) if model.origin.trains else None,
        blocks=model.facts.blocks,
        hash=model.facts.digest,
    )


def _explainer(explainer: ChosenExplainer) -> ExplainerInfo:
    return ExplainerInfo(
        method=explainer.entry.name,
        tag=explainer.tag,
        remark=explainer.remark,
        kind=explainer.entry.kind,
        reference=explainer.entry.reference,
        options=explainer.options,
    )


def _metric(metric: ChosenMetric, study: Study, scorings: list[Scoring]) -> MetricInfo:
    entry = metric.entry
    chance, (x_label, y_label) = entry.chance_with(metric.options), entry.axes_with(metric.options)
    return MetricInfo(
        method=entry.name,
        title=entry.title if metric.label == entry.name else metric.label,
        family=entry.family,
        better=entry.better,
        chance=_mask_share(study, scorings) if chance == "mask_share" else chance,
        summary=entry.summarised_by,
        per=entry.per,
        x_label=x_label,
        y_label=y_label,
        reference=entry.reference,
        across_models=entry.across_models,
        quantus_values=entry.quantus_values,
        options={**entry.bound_options, **metric.options},
    )


def _mask_share(study: Study, scorings: list[Scoring]) -> float | None:
    masks = (study.images.mask(member.row, member.target) for member in scorings[0].cohort)
    shares = [mask.mean() for mask in masks if mask is not None and mask.any()]
    return fmean(shares) if shares else None
