"""run.json: what was run, on what, and what each name in the tables means."""

import platform
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib.metadata import distributions
from statistics import fmean
from typing import Any

from harness.digests import digest
from harness.evaluation.selection import ChosenExplainer, ChosenMetric
from harness.stages.cohort import NO_FINDING, Cohort
from harness.stages.models import Model
from harness.stages.patches import patches_status
from harness.stages.reading import how_it_was_read, replicates_by_model
from harness.study import Study
from harness.study.data import Data
from reports.schema import CohortInfo, DatasetInfo, ExplainerInfo, MetricInfo, ModelInfo, StudyInfo, SuiteInfo

PACKAGES = ("saliency-harness", "torch", "timm", "quantus", "captum", "zennit", "shap", "numpy", "pillow")


def describe(study: Study, cohort: Cohort, models: Sequence[Model], masks: Iterable[Any]) -> dict[str, Any]:
    """The content of run.json: what the schema declares, and all of the suite. `masks` are the cohort's."""
    suite, hardware = study.suite.model_dump(exclude_none=True), study.machine.describe()
    shares = [mask.mean() for mask in masks if mask is not None]
    described = StudyInfo(
        name=study.suite.name,
        quick=study.quick,
        suite=SuiteInfo.model_validate(suite),
        patches=patches_status(study),
        packages={"python": platform.python_version()} | _versions(),
        hardware=hardware,
        dataset=_dataset(study.data),
        cohort=_cohort(study, cohort),
        models={name: _model(own, hardware["device"]) for name, own in replicates_by_model(models).items()},
        explainers={explainer.label: _explainer(explainer) for explainer in study.selection.explainers},
        metrics={
            metric.label: _metric(metric, fmean(shares) if shares else None)
            for metric in study.selection.metrics
        },
    ).model_dump()
    return described | {"suite": suite, "cohort": study.suite.cohort.model_dump() | described["cohort"]}


def _versions() -> dict[str, str]:
    """Of the packages that are installed. In a checkout, saliency-harness itself need not be."""
    return {name: found.version for name in PACKAGES for found in distributions(name=name)}


def _dataset(data: Data) -> DatasetInfo:
    dataset, content = data.dataset, [data.content(split) for split in data.splits]
    facts = {key: getattr(dataset, key) for key in DatasetInfo.model_fields if hasattr(dataset, key)}
    return DatasetInfo(**facts, hash=digest(content))


def _cohort(study: Study, cohort: Cohort) -> CohortInfo:
    counts, task = Counter(cohort.labels.tolist()), study.data.dataset.task
    names = dict(enumerate(study.data.dataset.classes)) | {NO_FINDING: "without the finding"}
    return CohortInfo(
        select=study.suite.cohort.select if task == "classification" else "all",
        region=study.suite.cohort.region if task == "segmentation" else None,
        target=study.suite.cohort.target,
        images=len(cohort.positions),
        classes={names[index]: counts[index] for index in sorted(counts)},
        is_named=bool(study.suite.cohort.images),
        eligible=cohort.eligible,
        test_images=len(study.data.test),
        without_label=cohort.without_label,
        looks=cohort.looks,
    )


def _model(replicates: list[Model], device: str) -> ModelInfo:
    model, hashes = replicates[0], [replicate.facts.digest for replicate in replicates]
    return ModelInfo(
        id=model.id,
        title=model.spec.title or model.facts.title,
        arch=model.spec.arch,
        **model.facts.card.model_dump(include={"variant", "mean", "std"}),
        **how_it_was_read(replicates, model.facts, device),
        pretraining=model.pretraining,
        training=asdict(model.recipe) if model.origin.trains else None,
        blocks=model.facts.blocks,
        replicates=[replicate.replicate for replicate in replicates if replicate.replicate],
        hash=digest(hashes) if hashes[1:] else hashes[0],
    )


def _explainer(explainer: ChosenExplainer) -> ExplainerInfo:
    return ExplainerInfo(
        method=explainer.entry.name,
        title=explainer.entry.title if explainer.label == explainer.entry.name else explainer.label,
        meaning=explainer.entry.meaning or explainer.entry.summary,
        tag=explainer.tag,
        remark=explainer.remark,
        kind=explainer.entry.kind,
        reference=explainer.entry.reference,
        hides_pixels=explainer.entry.hides_pixels_with(explainer.options),
        options=explainer.options,
    )


def _metric(metric: ChosenMetric, mask_share: float | None) -> MetricInfo:
    entry = metric.entry
    chance, (x_label, y_label) = entry.chance_with(metric.options), entry.axes_with(metric.options)
    return MetricInfo(
        method=entry.name,
        title=entry.title if metric.label == entry.name else metric.label,
        meaning=entry.meaning or entry.summary,
        family=entry.family,
        better=entry.better,
        chance=mask_share if chance == "mask_share" else chance,
        summary=entry.summarised_by,
        per=entry.per,
        x_label=x_label,
        y_label=y_label,
        reference=entry.reference,
        across_models=entry.across_models,
        quantus_values=entry.quantus_values,
        options={**entry.bound_options, **metric.options},
    )
