"""A view of a run from which no report can show one patient, or a very few.

It has no images, maps, paths or text of errors. A value is shown only if it rests on `FEWEST_GROUPS` groups
(patients, lesions, or else images), and if no smaller set's value follows from it by subtraction.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from reports.content.wording import STATUSES
from reports.run import Run
from reports.schema import LESION, PAIR_KEY, SCORE_KEY, TASK_SCORES, VERDICT_METHOD
from reports.statistics.comparisons import SIDES
from reports.statistics.scores import group_names, outcomes, usable
from reports.statistics.shortcuts import EVERY_CLASS, Shortcuts
from reports.statistics.subgroups import CLASS
from reports.statistics.verdict import Verdict

FEWEST_GROUPS = 5
WITHHELD, OTHER_CLASSES = "(withheld)", "other classes"
PATH = re.compile(r"[/\\]|\.[A-Za-z]")
# In a sentence, where "x/255" and "features.norm5" are no paths.
PATH_IN_TEXT = re.compile(r"(?<![\w)])/[^\W\d]|\\|\w/\S+/|\.(py|json|pth?|ckpt|bin|safetensors)\b")

Population = Mapping[str, set]
"""The groups that each class has in some set of images."""


def anonymised(run: Run) -> Run:
    """Totals stay as they are in the full report: leaving a rare class out of them would give it away."""
    if run.is_anonymous:
        return run
    tested = run.images[run.images["split"] == "test"]
    by_label, in_cohort = (_by_label(rows, run) for rows in (tested, tested[tested["in_cohort"]]))
    by_target = [_population(rows, "target") for _, rows in run.cohort.groupby("model")]
    rare = _classes_to_hide([by_label, *filter(None, [in_cohort]), *by_target])
    everyone = {*group_names(tested), *group_names(run.cohort)}
    tables = _tables(run, everyone, by_label)
    view = Run.in_memory(_description(run, tables.get("scores", run.scores[:0]), rare, len(everyone)), tables)
    view.folder, view.info, view.is_anonymous = run.folder, {}, True
    view.cohort, view.shortcuts = run.cohort, _shortcuts(run.shortcuts, rare)
    view.patch_clusters = _patch_clusters(run.patch_clusters, rare)
    view.regions = _regions(run.regions)
    view.subgroups = _class_rows(view, rare)
    view.hidden_classes, view.reliability = rare, _reliability(view)
    _ = view.standings, view.recommendations  # They need the numbers that are withheld next.
    view.comparisons, view.verdicts = _comparisons(view), _verdicts(view)
    return view


def _is_few(count: Any) -> Any:
    return (count > 0) & (count < FEWEST_GROUPS)


def _group_counts(rows: pd.DataFrame, key: list[str], counted: pd.Series | bool = True) -> pd.Series:
    """For each row, the number of groups among the counted rows that share its key."""
    groups = group_names(rows).where(pd.Series(counted, rows.index))
    return groups.groupby([rows[column] for column in key]).transform("nunique")


def _population(rows: pd.DataFrame, column: str) -> Population:
    return {name: set(groups) for name, groups in group_names(rows).groupby(rows[column].to_numpy())}


def _by_label(images: pd.DataFrame, run: Run) -> Population:
    if run.study.dataset.task != "classification":
        return {}
    if run.study.dataset.multilabel:
        images = images.assign(label=images["label"].str.split("|")).explode("label", ignore_index=True)
    return _population(images[images["label"] != ""], "label")


def _classes_to_hide(populations: Sequence[Population], known: Collection[str] = ()) -> set[str]:
    """The rare classes, and as many of the next rarest as it takes to make them enough together.

    A total less the classes that are shown gives the hidden ones as a whole, so that must not be small.
    """
    names = {name for population in populations for name in population}
    sizes = {name: [len(population.get(name, ())) for population in populations] for name in names}
    hidden = {*known, *(name for name in names if any(map(_is_few, sizes[name])))}
    for name in sorted(names - hidden, key=lambda name: (sum(sizes[name]), name)) if hidden else ():
        pooled = (set().union(*(population.get(one, ()) for one in hidden)) for population in populations)
        if all(len(groups) >= FEWEST_GROUPS for groups in pooled):
            break
        hidden.add(name)
    return hidden


def _tables(run: Run, everyone: set, by_label: Population) -> dict[str, pd.DataFrame]:
    task = run.task.copy()
    # A mean over classes gives a class of one patient as much weight as any other.
    if any(_is_few(len(groups)) or _is_few(len(everyone - groups)) for groups in by_label.values()):
        task[[score for score in TASK_SCORES if score != "accuracy"]] = np.nan
    if "dice" in task and _is_few(_group_counts(run.predictions.dropna(subset="dice"), ["model"])).any():
        task["dice"] = np.nan
    if len(everyone) < FEWEST_GROUPS:
        return {"images": run.images, "task": task.assign(**dict.fromkeys(run.study.task_scores, np.nan))}
    scores, groups = _values(run.scores, SCORE_KEY), run.cohort.groupby("image")["group"].first()
    left_out = run.left_out.assign(group=run.left_out["image"].map(groups).fillna(""))
    return run.tables | {
        "task": task,
        "scores": scores,
        "pasted": run.pasted[:0],
        "occluded": run.occluded[:0],
        "pairs": _values(run.pairs, PAIR_KEY),
        "curves": _curves(run, scores),
        "left_out": run.left_out[_group_counts(left_out, SCORE_KEY) >= FEWEST_GROUPS],
    }


def _values(rows: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """An error's text, or a plug-in's own status, could name a file."""
    status = outcomes(rows)
    unknown = pd.Series("other", rows.index).mask(status.str.startswith("error"), "error")
    few = _is_few(_group_counts(rows, key, status == "ok")) | _is_few(_group_counts(rows, key))
    few &= rows["image"] != ""  # A row without an image is of the whole test split.
    status = status.where(status.isin(["ok", *STATUSES]), unknown).mask(few, "withheld")
    return rows.assign(status=status, value=rows["value"].mask(few))


def _curves(run: Run, scores: pd.DataFrame) -> pd.DataFrame:
    """Only points that every image has. Two explainers' curves start alike, so one image less would show."""
    scored = scores.loc[scores["status"] == "ok", [*SCORE_KEY, "replicate", "image"]]
    points = run.curves.dropna(subset="value").merge(scored)
    images = points.groupby([*SCORE_KEY, "curve", "repeat", "x"])["image"].transform("nunique")
    return points[
        (points["image"] == "") | (images == points["model"].map(run.cohort["model"].value_counts()))
    ]


def _class_rows(view: Run, rare: set[str]) -> pd.DataFrame:
    """The subgroups by class. Any other column can hold anything, and could be crossed with the classes."""
    scored = usable(view.scores).dropna(subset="value").groupby(SCORE_KEY)
    populations = {key: _population(rows, "target") for key, rows in scored}
    for model, rows in view.predictions.groupby("model"):
        populations[model, "", "accuracy"] = _population(rows, "label")
    hidden = {key: _classes_to_hide([population], rare) for key, population in populations.items()}
    rows = view.subgroups[view.subgroups["column"] == CLASS]
    return rows.loc[
        [level not in hidden[tuple(key)] for *key, level in rows[[*SCORE_KEY, "level"]].to_numpy()]
    ]


def _reliability(view: Run) -> pd.DataFrame:
    """Names a class only where the subgroups show it."""
    table = view.reliability
    shown = set(view.subgroups[["model", "metric", "level"]].itertuples(index=False, name=None))
    alike = [
        [name for name in names if name == EVERY_CLASS or (model, metric, name) in shown]
        for model, metric, names in table[["model", "metric", "alike"]].itertuples(index=False)
    ]
    return table.assign(alike=pd.Series(alike, table.index, object))


def _verdicts(view: Run) -> list[Verdict]:
    """A mean that weighs the classes otherwise than the summary's would set the hidden classes apart."""
    metric, key = view.study.metric_of(VERDICT_METHOD), ["model", "explainer"]
    plain = view.summary[view.summary["metric"] == metric].set_index(key)
    shown = view.subgroups[view.subgroups["metric"] == metric].groupby(key)["images"].sum()

    def is_safe(verdict: Verdict) -> bool:
        own = verdict.model, verdict.explainer
        return shown.get(own) == verdict.images or np.isclose(
            verdict.value, plain.loc[own, "value"], 0, 1e-12
        )

    return [
        verdict
        if is_safe(verdict)
        else replace(verdict, value=np.nan, low=np.nan, high=np.nan, over_trainings=None)
        for verdict in view.verdicts
    ]


def _shortcuts(shortcuts: Shortcuts, rare: set[str]) -> Shortcuts:
    """Without the mean maps, which are pictures of patients however many they average.

    The share outside the mask goes too: it could be subtracted from a localisation score of other images.
    """
    table, shown = shortcuts.table, pd.Series(False, shortcuts.table.index)
    for model, rows in table[table["region"] != "outside_mask"].groupby("model"):
        population = shortcuts.examined[model]
        hidden = _classes_to_hide([population], rare | (population.keys() - set(rows["class"])))
        if len(set().union(*population.values())) >= FEWEST_GROUPS:
            shown[rows.index] = ~rows["class"].isin(hidden - {EVERY_CLASS})
    return Shortcuts(table[shown], mean_maps={}, examined={})


def _patch_clusters(clusters: pd.DataFrame, rare: set[str]) -> pd.DataFrame:
    """A suspect of a hidden class stays, without its name: leaving it out would clear the model."""
    is_rare = clusters["class"].isin(rare)
    shown = (clusters["groups"] >= FEWEST_GROUPS) & (clusters["suspect"] | ~is_rare)
    return clusters.assign(**{"class": clusters["class"].mask(is_rare, OTHER_CLASSES)})[shown]


def _regions(regions: pd.DataFrame) -> pd.DataFrame:
    """Only what hiding does. The evidence and the accuracies could be subtracted from other totals."""
    withheld = [c for c in regions if c.startswith(("evidence", "area", "accuracy", "commonest"))]
    shown = regions[(regions["groups"] >= FEWEST_GROUPS) & (regions["region"] != LESION)]
    return shown.assign(explained=0, **dict.fromkeys(withheld, np.nan))


def _comparisons(view: Run) -> pd.DataFrame:
    """Two means and their paired difference together give the mean of the images that only one side has."""
    gaps = {
        (matrix.label, *competitor): np.isnan(values).tobytes()
        for matrix in view.matrices
        for competitor, values in zip(matrix.competitors, matrix.values, strict=True)
    }
    randoms = [label for label, explainer in view.study.explainers.items() if explainer.method == "random"]

    def share_images(metric: str, model_a: str, a: str, model_b: str, b: str) -> bool:
        sides = [(metric, model_a, a), (metric, model_b, b)]
        if a and model_a != model_b and view.study.metrics[metric].across_models == "gain":
            sides += [(metric, model, label) for model in (model_a, model_b) for label in randoms]
        return len({gaps[side] for side in sides if side in gaps}) <= 1

    table = view.comparisons.copy()
    unlike = [not share_images(*row) for row in table[["metric", *SIDES]].to_numpy()]
    table.loc[np.array(unlike, bool), ["difference", "low", "high"]] = np.nan
    return table


def _description(run: Run, scores: pd.DataFrame, rare: set[str], groups: int) -> dict[str, Any]:
    described = run.study.model_dump()
    for entry in (*described["explainers"].values(), *described["metrics"].values()):
        entry["options"] = {} if entry["method"] == "precomputed" else _without(PATH, entry["options"])
    for label in described["metrics"].keys() - set(scores.loc[scores["status"] == "ok", "metric"]):
        described["metrics"][label]["chance"] = None  # It may be the masks' share of the image.
    for model in described["models"].values():
        model |= _without(PATH, {key: model[key] for key in ("pretraining", "weights")})
        model |= _without(PATH_IN_TEXT, {key: model[key] for key in ("title", "preprocessing", "output")})
        model["inapplicable"] = _without(PATH_IN_TEXT, model["inapplicable"])
    cohort = described["cohort"]
    shown = {name: count for name, count in cohort["classes"].items() if name not in rare}
    cohort["classes"] = shown and shown | {
        OTHER_CLASSES: sum(cohort["classes"].values()) - sum(shown.values())
    }
    if groups < FEWEST_GROUPS:
        cohort |= {"eligible": None, "without_label": 0}
    return described


def _without(paths: re.Pattern, texts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: WITHHELD if paths.search(str(value)) else value for key, value in texts.items()}
