"""The shipped suites on generated data in each data set's format."""

from unittest import mock

import pytest
import timm

import harness
from reports import write_reports
from tests.harness.data.layouts import write_aptos, write_imagenet, write_vindr

# The quick blocks, cut further: these tests are of the way from files to leaderboard.
BRIEF = {
    "training.epochs": 1,
    "cohort": {"select": "all", "limit": 2},
    "explainers.integrated_gradients.steps": 2,
    "metrics.faithfulness_correlation.runs": 4,
    "metrics.max_sensitivity.samples": 1,
    "metrics.relative_representation_stability.samples": 1,
    "metrics.selectivity.patch_size": 16,
    "dataset.size": 32,
    "patches": False,
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    try:
        timm.create_model("densenet121.tv_in1k", pretrained=True)
    except Exception:
        pytest.skip("needs the model hub")
    folder = tmp_path_factory.mktemp("suites")
    writers = {"imagenet": write_imagenet, "aptos": write_aptos, "vindr": write_vindr}
    with (
        mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),  # The weights are here now.
        mock.patch("reports.output.write_figures", return_value=[]),
    ):
        return {
            name: harness.run(
                name, data=write(folder / name), out=folder / f"{name}-run", quick=True, set=BRIEF
            )
            for name, write in writers.items()
        }


def test_every_cell_is_scored_or_has_a_reason(runs):
    for run in runs.values():
        assert run.failures.empty
        assert run.scores.query("metric == 'selectivity'").groupby("model")["value"].count().min() > 0


def test_chained_and_converted_models_say_where_they_start(runs):
    starts = {model["id"]: model["pretraining"] for model in runs["aptos"].info["models"].values()}
    assert starts == {
        "11": "",
        "12": "",
        "13": "11",
        "14": "ImageNet",
        "15": "ImageNet (converted)",
        "16": "14",
    }


def test_multilabel_explains_the_first_finding_inside_its_boxes(runs):
    run = runs["vindr"]
    inside = run.scores.query("metric == 'attribution_localisation' and explainer == 'random'").merge(
        run.images, on="image"
    )
    assert (inside["target"] == inside["label"].str.split("|").str[0]).all()
    assert inside["value"].between(0.01, 0.6).all()
    assert run.info["cohort"]["without_label"] > 0


def test_several_runs_make_one_table_with_a_block_each(runs, tmp_path):
    write_reports(list(runs.values()), tmp_path)
    table = (tmp_path / "leaderboard.md").read_text(encoding="utf-8").partition("Table 2")[0]
    assert table.index("| ImageNet") < table.index("| APTOS2019") < table.index("| VinDr")


def test_a_vit_gets_every_metric(project):
    vit = {
        "cnn": False,
        "vit": {"arch": "vit_tiny_patch16_224", "init": "scratch", "epochs": 1, "learning_rate": 1e-4},
    }
    run = project.run({"models": vit, "cohort": {"select": "all", "limit": 1}, "dataset.images": 60})
    assert set(run.scores.query("explainer == 'gradient'")["status"]) == {"ok"}
    assert run.failures.empty
