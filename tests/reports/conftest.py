"""Runs written by hand, so that each test knows the right answer."""

import json
import re
from itertools import count

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from reports import Run, file_name, write_reports, write_table
from reports.schema import TABLES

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
    "selectivity": ("Selectivity", "Faithfulness", "lower"),
    "faithfulness_correlation": ("Correl.", "Faithfulness", "higher"),
    "max_sensitivity": ("Sens.", "Robustness", "lower"),
    "rrs": ("RRS", "Robustness", "lower"),
    "sparseness": ("Sparse.", "Complexity", "higher"),
    "complexity": ("Complex.", "Complexity", "lower"),
    "focus": ("Focus", "Localisation", "higher"),
    "attribution_localisation": ("Att. Loc.", "Localisation", "higher"),
}
FOR_VERDICTS = {
    "added_faithfulness": ("Added", "Faithfulness", "higher"),
    "planted": ("Planted", "Localisation", "higher"),
}
THESIS = {
    "road": {"title": "ROAD", "family": "Faithfulness", "x_label": "Share hidden", "y_label": "Change"},
    "randomisation": {
        **{"family": "Randomisation", "better": "lower"},
        "options": {"similarity": "top25", "maps": "signed"},
    },
}


def model_info(key, position):
    bcos = key.startswith("bcos")
    title = "B-cos DN121 (converted)" if bcos else "DN121"
    return {"id": str(position), "title": title, "variant": "bcos" if bcos else "ordinary", "pretraining": ""}


def explainer_info(label):
    tag, kind = EXPLAINERS.get(label, (label, "post_hoc"))
    return {"method": label, "tag": tag, "kind": kind, "options": {}}


def metric_info(label):
    title, family, better = (METRICS | FOR_VERDICTS).get(label, (label, "Own", "higher"))
    method = "relative_representation_stability" if label == "rrs" else label
    return {
        **{
            "meaning": "",
            "method": method,
            "title": title,
            "family": family,
            "better": better,
            "options": {"samples": 200},
        },
        **{
            "chance": 0.5 if label in ("focus", "planted") else None,
            "summary": "median" if label == "rrs" else "mean",
        },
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


def columns(table):
    """As a writer without replicates gives them."""
    return [column for column in TABLES[table] if column != "replicate"]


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

    def text(*runs):
        write_reports(runs, tmp_path / "out", ["md"])
        return (tmp_path / "out" / "leaderboard.md").read_text(encoding="utf-8")

    return text


@pytest.fixture
def clustered():
    """Draws rows of scores centred on zero, with one to four similar images a patient, and their groups."""

    def draw(generator, patients, rows=1, most=4):
        groups = np.repeat(np.arange(patients), generator.integers(1, most + 1, patients))
        own = generator.normal(size=(rows, patients))[:, groups]
        return own + 0.3 * generator.normal(size=own.shape), groups

    return draw


@pytest.fixture
def tables(markdown):
    """The tables of leaderboard.md as a Markdown parser finds them: rows of {column title: HTML}.
    The marks of the statistical tests are dropped unless asked for."""

    def parse(*runs, tested=False):
        text = markdown(*runs) if tested else re.sub("[≈°✗]", "", markdown(*runs))
        html = MarkdownIt().enable("table").render(text)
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


@pytest.fixture
def amend():
    """Replaces tables of a run, each given as rows of dicts, and opens it again."""

    def write(run, **tables):
        for name, rows in tables.items():
            write_table(pd.DataFrame(rows).assign(dataset="isic"), run.folder / f"{name}.csv")
        return Run(run.folder)

    return write


@pytest.fixture
def add_maps():
    """Gives a run thumbnails, masks of the middle, and the map `draw(explainer, number of the image)`."""

    def add(run, draw, masks=True):
        def path(*names):
            file = run.folder.joinpath("maps", *map(file_name, names))
            file.parent.mkdir(parents=True, exist_ok=True)
            return file

        numbers = {image: number for number, image in enumerate(run.scores["image"].unique())}
        for model, explainer, image in run.scores[["model", "explainer", "image"]].drop_duplicates().values:
            np.save(path(model, explainer, f"{image}.npy"), draw(explainer, numbers[image]))
        for image in filter(None, numbers):
            Image.new("RGB", (40, 40), "tan").save(path("thumbnails", f"{image}.png"))
            if masks:
                Image.fromarray(np.pad(np.ones((20, 20), bool), 10)).save(path("masks", f"{image}.png"))
        return Run(run.folder)

    return add


@pytest.fixture
def make_thesis(make_run, amend, add_maps):
    """A run with every file. Image i scores i + 1 on ROAD with `gradient`, and twice that with `name`."""

    def make(name="gradcam", model="plain"):
        factors, images = {"gradient": 1, name: 2, "random": 0.5}, [f"scan_{i}" for i in range(8)]
        cells = {(model, e, m): [f * (i + 1) for i in range(8)] for e, f in factors.items() for m in THESIS}
        cells["other", "gradient", "road"] = [0.25] * 8
        metrics = THESIS | {"alike": metric_info("alike") | {"per": "pair", "family": "Agreement"}}
        run = make_run(
            cells, name, images=images, metrics=metrics, models={model: {"blocks": [name, "stem"]}}
        )
        run = add_maps(run, lambda _, number: np.random.default_rng(number).normal(size=(40, 40)))
        cascade = run.folder.joinpath("maps", "cascades", file_name(model), "randomisation", file_name(name))
        cascade.mkdir(parents=True)
        np.save(cascade / "scan_0.npy", np.ones((3, 40, 40), np.float16))
        shapes = [("road", "map", 0), ("road", "random", 0), *(("randomisation", "top25", r) for r in (0, 1))]
        curves = [
            {"model": model, "explainer": explainer, "metric": metric, "image": image, "curve": curve}
            | {"repeat": repeat, "x": x, "value": x * (1 if curve == "random" else factor) + repeat + 2 * i}
            for explainer, factor in factors.items()
            for metric, curve, repeat in shapes
            for i, image in enumerate(images[:2])
            for x in range(3)
        ]
        pair = {
            "model": model,
            "metric": "alike",
            "explainer_a": name,
            "explainer_b": "gradient",
            "group": "",
        }
        pairs = [
            pair | {"image": image, "similarity": "top10", "value": value, "status": status}
            for image, value, status in zip(
                images, (0.25, 0.75, None), ("ok", "ok", "zero_map"), strict=False
            )
        ]
        costs = [{"model": model, "explainer": e, "seconds": f / 8, "images": 3} for e, f in factors.items()]
        people = [
            {"image": image, "split": "test", "group": "", "label": "NV", "in_cohort": True}
            | {"site": ("Graz", name)[i % 2]}
            for i, image in enumerate(images)
        ]
        return amend(run, curves=curves, pairs=pairs, costs=costs, images=people)

    return make


@pytest.fixture
def make_bare():
    """A run in memory of eight images of one class, which may lack its model or its metrics."""

    def make(model=True, metrics=True):
        ids, levels = [f"scan_{i}" for i in range(8)], {"gradient": 0.3, "gradcam": 0.8, "random": 0.25}
        cells = {
            ("plain", label, "attribution_localisation"): [level + (i * level * 7) % 0.1 for i in range(8)]
            for label, level in levels.items()
        }
        info = merged(run_info(cells, "Own"), {"dataset": {"classes": ["NV"], "grouped_by": []}})
        info["cohort"] |= {
            "select": "all",
            "images": 8,
            "eligible": 8,
            "test_images": 8,
            "classes": {"NV": 8},
        }
        rows = pd.DataFrame({"dataset": "own", "image": ids, "group": ids, "label": "NV"})
        tables = {"images": rows.drop(columns="dataset").assign(split="test", in_cohort=True)}
        if metrics:
            tables["scores"] = pd.DataFrame(score_rows(cells, "own", ids, None), columns=columns("scores"))
        if model:
            tables["predictions"] = rows.assign(model="plain", predicted="NV", correct=True)
            tables["task"] = pd.DataFrame([("own", "plain", *[0.767] * 4, 8)], columns=columns("task"))
        generator = np.random.default_rng(0)
        return Run.in_memory(
            info if metrics else info | {"metrics": {}},
            tables,
            maps={("plain", e, image): generator.normal(size=(16, 16)) for e in levels for image in ids},
            thumbnails={image: generator.integers(256, size=(16, 16, 3), dtype=np.uint8) for image in ids},
            masks=dict.fromkeys(ids, np.pad(np.ones((8, 8), bool), 4)),
        )

    return make


@pytest.fixture
def make_judged():
    """See `judged_run`."""
    return judged_run


def judged_run(cells, groups=None, targets=None, tables=None, **changes):
    """A run in memory. `cells` maps (model, explainer, metric) to a value or a status for each of the first
    images, or to such a list for each replicate, where None is an image that the replicate does not have."""
    cells = {cell: own if isinstance(own, dict) else {"": own} for cell, own in cells.items()}
    rows = [
        ("isic", cell[0], replicate, *cell[1:], f"image{i}", "" if groups is None else f"patient{groups[i]}")
        + ("NV" if targets is None else targets[i],)
        + ((np.nan, value) if isinstance(value, str) else (value, "ok"))
        for cell, replicates in cells.items()
        for replicate, values in replicates.items()
        for i, value in enumerate(values)
        if value is not None
    ]
    scores, info = pd.DataFrame(rows, columns=[*TABLES["scores"]]), run_info(cells, "ISIC")
    for (model, *_), replicates in cells.items():
        if "" not in replicates:
            info["models"][model]["replicates"] = list(replicates)
    images = scores.drop_duplicates("image").rename(columns={"target": "label"})
    info["cohort"] |= {"images": len(images), "classes": images["label"].value_counts().to_dict()}
    info["cohort"] |= {"eligible": 900, "test_images": 1000}
    info["dataset"]["classes"] = sorted(info["cohort"]["classes"])
    task = pd.DataFrame(
        [("isic", model, *[0.767] * 4, 1000) for model in info["models"]], columns=columns("task")
    )
    images = images.assign(split="test", in_cohort=True)[[*TABLES["images"]]]
    return Run.in_memory(
        merged(info, changes), {"scores": scores, "images": images, "task": task} | (tables or {})
    )
