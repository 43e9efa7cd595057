"""A run that an earlier release made still opens, and none of its training is lost."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import harness
from harness.cli import app
from model_zoo.training.loop import Training
from reports import FORMAT_VERSION, Run

TABLES = ["scores", "images", "task", "predictions", "left_out", "curves", "pairs", "costs"]
SINCE = {"pasted": 3, "occluded": 3}
CELL = ["model", "explainer", "metric"]


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="version {}".format)
def stored(request):
    return Path(__file__).parent / "formats" / str(request.param) / "run"


@pytest.fixture
def copy(stored, tmp_path, monkeypatch):
    """In the working folder, with its suite and network."""
    shutil.copytree(stored.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Path("run")


@pytest.fixture
def epochs(monkeypatch):
    """The number of each epoch that is trained."""
    numbers, run_epoch = [], Training.run_epoch

    def counting(self, *arguments):
        numbers.append(len(self.history) + 1)
        return run_epoch(self, *arguments)

    monkeypatch.setattr(Training, "run_epoch", counting)
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])
    return numbers


def assert_same_predictions(run, stored):
    expected = pd.read_csv(stored / "predictions.csv", keep_default_na=False).query("model == 'cnn'")
    found = run.predictions.query("model == 'cnn'")[expected.columns].reset_index(drop=True)
    assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("name", [*TABLES, *SINCE])
def test_every_table_is_read_whole(stored, name):
    table = getattr(Run(stored), name)
    if int(stored.parent.name) < SINCE.get(name, 1):
        assert table.empty
        return
    with (stored / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert len(table) == len(rows)
    for column, texts in zip(header, zip(*rows, strict=True), strict=False):
        if table[column].dtype.kind in "if":
            assert table[column].tolist() == pytest.approx([float(t or "nan") for t in texts], nan_ok=True)
        else:
            assert table[column].astype(str).tolist() == list(texts)


def test_every_map_and_picture_is_read(stored):
    run = Run(stored)
    shown = run.scores.query("metric == 'sparseness'")[["model", "explainer", "image"]]
    for model, explainer, image in shown.drop_duplicates().to_numpy():
        expected = np.load(stored / "maps" / model / explainer / f"{image}.npy")
        assert np.array_equal(run.maps.map(model, explainer, image), expected)
        assert run.maps.thumbnail(image).size == run.maps.mask(image).size == expected.shape
    first, *_ = run.maps.cascade_images("cnn", "randomisation")
    assert run.maps.cascade("cnn", "randomisation", "gradient", first).ndim == 3


def test_patches_and_volumes_are_read():
    run, volumes = (Run(Path(__file__).parent / "formats" / "3" / name) for name in ("run", "volumes"))
    assert all(run.maps.patch(*row) for row in run.pasted[["model", "class", "image"]].to_numpy())
    for image in volumes.scores["image"]:
        parts = (
            volumes.maps.scan(image),
            volumes.maps.scan_mask(image),
            volumes.maps.map("cnn", "gradient", image),
        )
        assert [part.shape for part in parts] == [(8, 12, 10)] * 3


def test_every_report_gives_the_stored_numbers(stored, copy):
    app(["report", str(copy), "--out", "again"])
    found, expected = (
        pd.read_csv(Path(folder, "summary.csv"), index_col=CELL).sort_index()[["value", "images", "missing"]]
        for folder in ("again", stored)
    )
    assert_frame_equal(found, expected)
    for file in ("leaderboard.md", "leaderboard.tex", "table1.tex", "report.html"):
        text = Path("again", file).read_text(encoding="utf-8")
        for metric, values in expected.query("explainer in ('gradient', 'gradcam')").groupby("metric"):
            assert any(f"{value:#.3g}" in text for value in values["value"]), (file, metric)
    drawn = {file.stem for file in Path("again", "figures").glob("*.pdf")}
    assert {"gallery-cnn", "curves-selectivity", "cascade-randomisation-cnn", "agreement-agreement"} <= drawn


def test_the_verdicts_are_the_stored_ones(stored):
    found = Run(stored).verdict
    if (stored / "verdict.csv").exists():
        assert_frame_equal(found, pd.read_csv(stored / "verdict.csv").astype(found.dtypes))
    else:
        assert found.empty


def test_its_weights_give_the_stored_predictions(stored, copy, epochs):
    given = {"init": False, "weights": "run/models/cnn.safetensors"}
    assert_same_predictions(
        harness.run("suite.yaml", out="other", set={"models.cnn": given, "models.seeded": False}), stored
    )
    assert not epochs


def test_its_maps_go_when_their_explainer_does(copy, epochs):
    assert (copy / "maps/cnn/gradcam").is_dir()
    harness.run(
        "suite.yaml", out=copy, set={"explainers": ["gradient"], "metrics": ["sparseness"], "cohort.limit": 6}
    )
    assert not (copy / "maps/cnn/gradcam").exists()


def test_going_on_trains_only_the_epoch_that_was_left(stored, copy, epochs):
    run = harness.run("suite.yaml", out=copy, set={"models.tuned.init": "cnn"})
    assert epochs == [3]
    assert set(run.task["model"]) == {*Run(stored).study.models, "tuned"}
    assert run.failures.empty
    assert_same_predictions(run, stored)


def test_a_network_that_has_changed_since_trains_again(copy, epochs):
    network = Path("tiny.py")
    network.write_text(network.read_text().replace("nn.ReLU()", "nn.Tanh()"))
    harness.run(
        "suite.yaml", out=copy, set={"explainers": ["gradient"], "metrics": ["sparseness"], "cohort.limit": 6}
    )
    assert epochs[0] == 1
