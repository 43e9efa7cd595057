"""Runs written by hand, so that each test knows the right answer."""

import json
import re
from itertools import count

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from reports import Run, write_reports, write_table

EXPLAINERS = {
    "gradient": ("G", "post_hoc"),
    "input_x_gradient": ("I×G", "post_hoc"),
    "gradcam": ("GC", "post_hoc"),
    "integrated_gradients": ("IG", "post_hoc"),
    "bcos": ("B-cos", "inherent"),
    "random": ("Rnd", "control"),
    "edges": ("Edge", "control"),
    "centre": ("Ctr", "control"),
}
METRICS = {
    "selectivity": ("Select.", "Faithfulness", "lower"),
    "faithfulness_correlation": ("Correl.", "Faithfulness", "higher"),
    "max_sensitivity": ("Sens.", "Robustness", "lower"),
    "rrs": ("RRS", "Robustness", "lower"),
    "sparseness": ("Sparse.", "Complexity", "higher"),
    "complexity": ("Complex.", "Complexity", "lower"),
    "focus": ("Focus", "Localisation", "higher"),
    "attribution_localisation": ("Att. Loc.", "Localisation", "higher"),
}


def model_info(key, position):
    bcos = key.startswith("bcos")
    title = "B-cos DN121 (converted)" if bcos else "DN121"
    return {"id": str(position), "title": title, "variant": "bcos" if bcos else "ordinary", "pretraining": ""}


def explainer_info(label):
    tag, kind = EXPLAINERS.get(label, (label, "post_hoc"))
    return {"method": label, "tag": tag, "kind": kind, "options": {}}


def metric_info(label):
    title, family, better = METRICS.get(label, (label, "Own", "higher"))
    return {
        **{"method": label, "title": title, "family": family, "better": better, "options": {"samples": 200}},
        **{"chance": 0.5 if label == "focus" else None, "summary": "median" if label == "rrs" else "mean"},
    }


def run_info(cells, dataset):
    models, explainers, metrics = (dict.fromkeys(names) for names in zip(*cells, strict=True))
    cohort = {"select": "correct_by_all", "target": "label", "limit": 10, "images": 10, "eligible": 31}
    return {
        **{"format_version": 1, "name": "study", "quick": False, "suite": {"seed": 0, "precision": "full"}},
        "dataset": {
            "name": dataset.lower(),
            "title": dataset,
            "classes": ["MEL", "NV"],
            "multilabel": False,
            "size": 64,
        },
        "cohort": cohort | {"classes": {"MEL": 4, "NV": 6}, "test_images": 50, "without_label": 0},
        "models": {key: model_info(key, position) for position, key in enumerate(models, 1)},
        "explainers": {label: explainer_info(label) for label in explainers},
        "metrics": {label: metric_info(label) for label in metrics},
    }


def merged(base, changes):
    if not isinstance(base, dict):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def score_rows(cells, dataset, images, groups):
    for cell, values in cells.items():
        for i, value in enumerate(values if isinstance(values, list) else [values] * 10):
            outcome = (np.nan, value) if isinstance(value, str) else (value, "ok")
            image = images[i] if images else f"image{i}"
            yield dataset, *cell, image, groups[i] if groups else image, "NV", *outcome


@pytest.fixture
def make_run(tmp_path):
    """Writes and opens a run. `cells` maps (model, explainer, metric) to a list with a value or a
    status for each image, or to one that all ten images share. Other keywords change run.json."""
    folders = (tmp_path / f"run{i}" for i in count(1))

    def make(cells, title="ISIC", task=None, left_out=(), images=None, groups=None, **changes):
        folder, info, name = next(folders), merged(run_info(cells, title), changes), title.lower()
        scores = list(score_rows(cells, name, images, groups))
        task = task or dict.fromkeys(info["models"], (0.767, 0.625, 0.924))
        tables = {
            "scores": ("dataset model explainer metric image group target value status", scores),
            "images": ("image split group label in_cohort age", [("007", "test", "NA", "1", True, "045")]),
            "task": (
                "dataset model accuracy balanced_accuracy f1 auc images",
                [(name, model, 0.111, *values, 50) for model, values in task.items()],
            ),
            "predictions": (
                "dataset model image group label predicted correct p_MEL p_NV",
                [(name, model, "007", "NA", "1", "0", False, 0.75, 0.25) for model in info["models"]],
            ),
            "left_out": ("dataset model explainer metric image left_out", [(name, *row) for row in left_out]),
        }
        for file, (columns, rows) in tables.items():
            write_table(pd.DataFrame(rows, columns=columns.split()), folder / f"{file}.csv")
        (folder / "run.json").write_text(json.dumps(info))
        return Run(folder)

    return make


@pytest.fixture
def make_study(make_run):
    """A run of random scores, by default with the explainers and metrics of Table 1."""

    def make(keys=("plain", "bcos"), labels=EXPLAINERS, measures=METRICS, **options):
        generator = np.random.default_rng(0)
        scales = {"rrs": 1e-5, "faithfulness_correlation": -0.05, "complexity": 20}
        cells = {
            (model, explainer, metric): list(generator.random(6) * scales.get(metric, 1))
            for model in keys
            for explainer in labels
            for metric in measures
            if explainer != "bcos" or model.startswith("bcos")
        }
        return make_run(cells, **options)

    return make


@pytest.fixture
def paper_runs(make_study):
    """Twenty models in five data sets."""
    pair, six = ["plain", "bcos"], ["plain", "bcos", "bcos2", "plain2", "bcos3", "bcos4"]
    blocks = {
        "ImageNet": pair,
        "ISIC2018": [*six, "cinet", "bcos5"],
        "APTOS2019": six,
        "Herlev": pair,
        "VinDr-CXR": pair,
    }
    models = {"bcos": {"pretraining": "ImageNet (converted)"}}
    explainers = ["input_x_gradient", "gradcam", "bcos"]
    return [make_study(keys, explainers, title=title, models=models) for title, keys in blocks.items()]


@pytest.fixture
def markdown(tmp_path):
    """The text of the runs' leaderboard.md."""
    return lambda *runs: write_reports(runs, tmp_path / "out", ["md"])[1].read_text(encoding="utf-8")


@pytest.fixture
def tables(markdown):
    """The tables of leaderboard.md as a Markdown parser finds them: rows of {column title: HTML}."""

    def parse(*runs):
        html = MarkdownIt().enable("table").render(markdown(*runs))
        return [parse_table(table) for table in re.findall(r"<table>.*?</table>", html, re.S)]

    return parse


def parse_table(html):
    head, *rows = (re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row) for row in html.split("<tr>")[1:])
    return [dict(zip([title.split("<br>")[-1] for title in head], row, strict=True)) for row in rows]


@pytest.fixture(
    params=[
        "a_b & 50% <b>|=1+1",
        "[red]x[/red] :smile: [link](x) ![i](y) &amp;",
        "*a* __b__ `c` ~~d~~ $e$ \\| #",
        "\\end{tabular} ^^M {x \"y\" -- !` ''",
        "Müller–Škoda ß Nguyễn αβΩά 皮膚 кожа 🙂",
    ]
)
def odd_name(request):
    """A name that some format could take for markup."""
    return request.param


@pytest.fixture
def make_named(make_run):
    """A run that uses one name wherever a user chooses the text."""

    def make(name):
        cells = {(name, name, name): [0.25] * 9 + [f"error: {name}"], (name, "random", name): 0.125}
        info = {"models": {name: {"id": name, "title": name, "pretraining": name}}, "name": name}
        return make_run(
            cells, title=name, metrics={name: {"family": name}}, cohort={"classes": {name: 1}}, **info
        )

    return make
