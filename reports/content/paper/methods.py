"""A methods text with a run's own settings. It names only what ran."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from reports.content.names import UNNAMED_DATA
from reports.content.paper.bibliography import works
from reports.content.paper.models import WHOSE, models_paragraph, shared
from reports.content.paper.prose import Part, Prose, Sentence, series, settings
from reports.content.verdicts import procedure
from reports.content.wording import (
    cohort_sentence,
    explainers_named,
    joined,
    metrics_named,
    reduced_settings,
    sampling_unit,
    what_is_covered,
)
from reports.run import Run
from reports.schema import LESION, VERDICT_METHOD, ExplainerInfo, MetricInfo, StudyInfo
from reports.statistics.patches import DECISIVE, FIRST_LOOK
from reports.statistics.shortcuts import CORNERS
from reports.statistics.shortcuts import REGIONS as PLACES

MOST_CLASSES = 15
"""That are named."""
SPLITS = {"train": "training", "val": "validation", "test": "test"}
LAYERS = {"features": "last feature map", "middle": "middle layer"}
TASK_SCORES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "the macro F1 score",
    "auc": "the area under the ROC curve",
    "mae": "the mean absolute error",
    "rmse": "the root mean squared error",
    "correlation": "Pearson's correlation",
    "dice": "the mean Dice score",
}
TASK_INTERVALS = {
    "classification": "A model's own scores had Wilson's intervals, with the jackknife's error.",
    "regression": "A model's errors and correlation had jackknife intervals.",
    "segmentation": "The Dice score had a jackknife interval.",
}
SUMMED_OVER = {"predicted": "that the model predicted for it in the unchanged image", "mask": "of its mask"}
QUANTUS_VALUES = {
    "computed": "Quantus itself computed {}, whose values can be compared with published Quantus values of "
    "the same class and settings.",
    "same": "Quantus defines {} as we do, so these values can be compared with published Quantus values at "
    "the same settings.",
    "redefined": "Quantus has its own form of {}, which we redefined, so these values cannot be compared "
    "with published Quantus values.",
    "unrecorded": "Quantus has its own form of {}; this run does not record whether its values are the same.",
}
ADDED_FAITHFULNESS = (
    "For added faithfulness, we hid each of the 64 cells of a randomly shifted grid alone{how}. The score "
    "was the correlation of the cells' attributions with the falls in the output, after regressing out of "
    "both what can be told without the model: a cell's place, edges, colour and texture, and how much hiding "
    "changed it.{region}"
)
REGION = " The explained region was regressed out too, and this metric's controls looked only around it."
PATCHES = (
    "To look for shortcuts, we took from test {noun}s of each predicted class the patch of 5% of the {noun} "
    "whose inpainting most lowered that class's log-odds. We pasted it, and for comparison a random patch "
    "of the same {noun}, into {noun}s of other classes, with a soft rim and half of the step in "
    "brightness removed, and counted the predictions that followed it. A "
    "class's patches were clustered by colour and texture. A cluster was suspect if its share of changed "
    "predictions was shown to exceed that of the random patches by more than {margin:g} (one-sided t test "
    "at 5% with the {unit} as the unit, and Holm's correction within each model). A class got more "
    "than {first} patches only if one of those exceeded that margin."
)
MEANS = (
    "A mean's interval came from the leave-one-out jackknife, with Student's quantile and a correction for "
    "skew: on the log scale for positive scores, and on the logit scale for those between 0 and 1."
)
REPLICATES = (
    "A model's trainings were pooled on each image. In intervals and tests, the jackknife's error over "
    "trainings was added to that over images, each with its own Student's quantile."
)
COMPARISONS = (
    "We compared {what} by paired two-sided t tests on the {noun}s that both had, with Holm's correction "
    "within each score"
)
SUBGROUPS = (
    "Each subgroup's accuracy was compared with that of the others by Fisher's exact test, with counts "
    "divided by the design effect of their groups, and with Holm's correction."
)


def methods(run: Run) -> Prose:
    models = [*models_paragraph(run.study), *_task_scores(run)] if run.has_model else []
    return Prose.of(
        _data(run), models, _maps(run), _metrics(run), _what_models_use(run), _statistics(run), _settings(run)
    )


def _noun(study: StudyInfo) -> str:
    return "volume" if len(study.dataset.shape) == 3 else "image"


def _data(run: Run) -> Iterator[Sentence]:
    data, noun = run.study.dataset, _noun(run.study)
    source = "our own data set" if data.title == UNNAMED_DATA else f"the data set {data.title}"
    size = f"{'×'.join(map(str, data.shape))} {'voxels' if noun == 'volume' else 'pixels'}"
    yield [f"We used {source}", works(f"dataset:{data.name}"), f", with {noun}s of {size}."]
    if run.has_model:
        classes = len(data.classes)
        named = f" ({joined(data.classes)})" * (classes <= MOST_CLASSES and not run.is_anonymous)
        yield {
            "classification": f"The task was to tell which of {classes:,} findings{named} each {noun} shows."
            if data.multilabel
            else f"The task was to assign each {noun} to one of {classes:,} classes{named}.",
            "regression": f"The task was to predict one value for each {noun}.",
            "segmentation": f"The task was to segment each {noun} into {classes:,} classes{named}.",
        }[data.task]
    sizes = run.images["split"].value_counts()
    is_trained = any(model.training for model in run.study.models.values())
    if is_trained and "train" in sizes and run.study.cohort.eligible is not None:
        parts = (f"{sizes[split]:,} {word}" for split, word in SPLITS.items() if split in sizes)
        yield f"There were {joined(parts)} {noun}s."
    if data.grouped_by:
        yield f"{noun.capitalize()}s were grouped by {joined(data.grouped_by)}."


def _task_scores(run: Run) -> Iterator[str]:
    if scores := [TASK_SCORES[name] for name in run.task_summary.dropna(subset="value")["score"].unique()]:
        yield f"We measured {joined(scores)} on the whole test split."


def _explainers_of(run: Run, model: str | None = None) -> dict[str, ExplainerInfo]:
    """Those that were asked for a map of this model, or of any."""
    pairs = (
        run.pairs[["model", side]].rename(columns={side: "explainer"})
        for side in ("explainer_a", "explainer_b")
    )
    rows = pd.concat([run.scores[["model", "explainer"]], run.costs[["model", "explainer"]], *pairs])
    labels = set(rows["explainer"] if model is None else rows.loc[rows["model"] == model, "explainer"])
    if rows.empty:  # A run of maps alone may record no times.
        models = [info for key, info in run.study.models.items() if model in (key, None)]
        labels = {e for e in run.study.explainers if any(e not in info.inapplicable for info in models)}
    return {label: explainer for label, explainer in run.study.explainers.items() if label in labels}


def _maps(run: Run) -> Iterator[Sentence]:
    study, ran = run.study, _explainers_of(run)
    real = [label for label, explainer in ran.items() if not explainer.is_control]
    yield cohort_sentence(run)
    if not run.has_model:
        yield f"We scored the finished maps of {explainers_named(real, study)}, without their model."
    elif real:
        yield from _what_was_explained(study)
        entries = series(_entry(study.explainer_name(label), label, ran[label]) for label in real)
        yield [f"The {'explainers were' if real[1:] else 'explainer was'} ", *entries, "."]
        yield from shared(study, lambda key: _on_one_model(run, key, real))
    if controls := [label for label in ran if label not in real]:
        yield f"Maps made without the model served as controls: {explainers_named(controls, study)}."


def _what_was_explained(study: StudyInfo) -> Iterator[Sentence]:
    if study.dataset.task == "segmentation":
        region = SUMMED_OVER[study.cohort.region or "predicted"]
        summed = f"Maps explained the class's logits, summed over the region {region}"
        yield [summed, works("task:segmentation"), ". That region stayed fixed when the image was changed."]
    elif study.dataset.task == "classification":
        yield "Maps explained that class's logit."


def _on_one_model(run: Run, key: str, real: Sequence[str]) -> Iterator[str]:
    study, own = run.study, _explainers_of(run, key)
    if absent := [label for label in real if label not in own]:
        names = "any explainer" if len(absent) == len(real) else explainers_named(absent, study, "or")
        yield f"We did not run {names} on {WHOSE}."
    for role, name in LAYERS.items():
        labels = [label for label, explainer in own.items() if explainer.options.get("layer") == role]
        if labels and (layer := study.models[key].layers.get(role)):
            yield f"On {WHOSE}, {explainers_named(labels, study)} read the {name}, named {layer}."


def _entry(name: str, label: str, entry: ExplainerInfo | MetricInfo) -> list[Part]:
    """A plug-in's own reference is not in the library, so it stands as text."""
    method = {} if label == entry.method else {"method": entry.method}
    # Each model has its own such layer, which `_on_one_model` names.
    options = {key: value for key, value in entry.options.items() if key != "layer" or value not in [*LAYERS]}
    chosen, cited = settings(method | options), works(entry.reference)
    return [name, cited or (entry.reference and f" ({entry.reference})"), chosen and f" ({chosen})"]


def _metrics_with_values(run: Run) -> dict[str, MetricInfo]:
    rows = pd.concat([run.scores[["metric", "status"]], run.pairs[["metric", "status"]]])
    labels = set(rows.loc[rows["status"].isin(["ok", "withheld"]), "metric"])
    return {label: metric for label, metric in run.study.metrics.items() if label in labels}


def _metrics(run: Run) -> Iterator[Sentence]:
    study, ran = run.study, _metrics_with_values(run)
    for family in dict.fromkeys(metric.family for metric in ran.values()):
        own = [_entry(study.metric_name(label), label, m) for label, m in ran.items() if m.family == family]
        yield [f"The {family.lower()} {'metrics were' if own[1:] else 'metric was'} ", *series(own), "."]
    if run.verdicts:
        region = REGION * (study.dataset.task == "segmentation")
        has_fill = any(m.method == VERDICT_METHOD and m.options.get("baseline") for m in ran.values())
        how = "" if has_fill else ", once by blurring it and once with the mean colour"
        yield ADDED_FAITHFULNESS.format(how=how, region=region)
    yield from _relation_to_quantus(study, ran)


def _relation_to_quantus(study: StudyInfo, metrics: Mapping[str, MetricInfo]) -> Iterator[Sentence]:
    names = defaultdict[str, list[str]](list)
    for label, metric in metrics.items():
        relation = metric.quantus_values or ("unrecorded" if metric.quantus else "absent")
        names[relation].append(study.metric_name(label))
    if sentences := [text.format(joined(names[key])) for key, text in QUANTUS_VALUES.items() if key in names]:
        yield ["Quantus", works("tool:quantus"), " ".join(sentences).removeprefix("Quantus")]


def _what_models_use(run: Run) -> Iterator[str]:
    noun, places = _noun(run.study), set(run.shortcuts.table["region"])
    if len(run.patch_clusters):
        yield PATCHES.format(noun=noun, margin=DECISIVE, first=FIRST_LOOK, unit=sampling_unit(run))
    if hidden := [*run.regions.loc[run.regions["images"] > 0, "region"].unique()]:
        names = joined("the masked lesion" if name == LESION else f'the region "{name}"' for name in hidden)
        yield (
            f"We hid {names} in test {noun}s by inpainting, and compared the change in the prediction with "
            f"that from hiding an equal area elsewhere in the same {noun} (paired, one-sided)."
        )
    if where := [words for place, words in PLACES.items() if place in places and place not in CORNERS]:
        yield f"We compared the share of the positive attribution {joined(where)} with that of the area."


def _statistics(run: Run) -> Iterator[Sentence]:
    study, ran = run.study, _metrics_with_values(run)
    medians = [study.metric_name(label) for label, metric in ran.items() if metric.summary == "median"]
    if len(ran) > len(medians):
        but = f", but medians for {joined(medians)}" if medians else ""
        yield f"We report means over {_noun(study)}s{but}."
    elif ran:
        yield f"We report medians over {_noun(study)}s."
    bounded = set(run.summary.dropna(subset="low")["metric"])
    hits = [
        m.label for m in run.matrices if m.label in bounded and m.is_binary and m.metric.summary == "mean"
    ]
    with_interval = {study.metrics[label].summary for label in bounded.difference(hits)}
    has_task_interval = run.task_summary["low"].notna().any()
    if bounded or has_task_interval:
        yield (
            f"Intervals are at 95% and treat the {sampling_unit(run)} as the unit of sampling. They cover "
            f"{what_is_covered(run)}."
        )
    if "mean" in with_interval:
        yield MEANS
    if hits:
        yield f"For {metrics_named(hits, study)}, where each score was 0 or 1, the interval was Wilson's."
    if "median" in with_interval:
        yield "A median's interval was Woodruff's."
    if has_task_interval:
        yield TASK_INTERVALS[study.dataset.task]
    if any(len(model.replicates) > 1 for model in study.models.values()):
        yield REPLICATES
    yield from _tests(run)
    yield from procedure(run)


def _tests(run: Run) -> Iterator[Sentence]:
    tested = run.comparisons.dropna(subset="p_adjusted")
    is_within = tested["model_a"] == tested["model_b"]
    if compared := ["explainers"] * bool(is_within.any()) + ["models"] * (not is_within.all()):
        yield [COMPARISONS.format(what=joined(compared), noun=_noun(run.study)), works("tool:holm"), "."]
    if run.falls:
        yield SUBGROUPS


def _settings(run: Run) -> Iterator[str]:
    suite, version = run.study.suite, run.study.packages.get("saliency-harness")
    arithmetic = f", and arithmetic was {suite.arithmetic}" * (suite.arithmetic != "exact")
    if version:
        yield f"We used saliency-harness {version}."
    yield f"The seed was {suite.seed}{arithmetic}."
    yield from reduced_settings(run.study)
