import shutil

import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import harness
from harness.stages.scoring import Scoring
from tests.networks import images, linear

SMALL = {"explainers": ["gradient"], "metrics": ["sparseness"], "controls": False, "cohort.select": "all"}


def test_seeds_are_one_model_and_a_child_starts_from_each(project, epochs):
    child = {"arch": f"{project.folder}/tiny.py:tiny", "init": "cnn", "learning_rate": 1e-9}
    run = project.run(SMALL | {"training.epochs": 1, "models.cnn.seeds": [3, 4], "models.child": child})
    assert len(epochs) == 4
    assert run.task[["model", "replicate"]].to_numpy().tolist() == [
        ["cnn", "3"],
        ["cnn", "4"],
        ["child", "3"],
        ["child", "4"],
    ]
    assert run.summary["model"].tolist() == ["cnn", "child"]
    first = {
        (m, r): load_file(run.folder / f"models/{m}/{r}.safetensors")["0.0.weight"]
        for m in ("cnn", "child")
        for r in "34"
    }
    assert all(torch.allclose(first["child", r], first["cnn", r], atol=1e-6) for r in "34")
    assert not torch.allclose(first["cnn", "3"], first["cnn", "4"], atol=1e-3)
    alone = project.run(SMALL | {"training.epochs": 1, "models.cnn.seed": 4})
    assert len(epochs) == 4
    assert (
        alone.scores["value"].tolist()
        == run.scores.query("model == 'cnn' and replicate == '4'")["value"].tolist()
    )


@pytest.fixture
def folds(tmp_path, monkeypatch):
    """Twelve images in three folds, and for each fold the weights of a model that always gives its number."""
    monkeypatch.chdir(tmp_path)
    for index, image in enumerate(images(12)):
        Image.fromarray((image * 255).byte().permute(1, 2, 0).numpy()).save(f"{index}.png")
    rows = [(f"{i}.png", "abc"[i // 4], f"p{i // 2}", i // 4) for i in range(12)]
    (table := pd.DataFrame(rows, columns=["image", "label", "patient", "Fold"])).to_csv("t.csv", index=False)
    (tmp_path / "net.py").write_text("from tests.networks import linear")
    for fold in range(3):
        torch.save(linear().state_dict() | {"1.bias": 50 * torch.eye(3)[fold]}, f"{fold}.pt")
    model = {"arch": "net.py:linear", "weights": ["0.pt", "1.pt", "2.pt"]}
    return table, {
        "dataset": {"name": "table", "root": "t.csv", "size": 16, "classes": [*"abc"]},
        "models": {"m": model},
    }


def test_each_fold_is_tested_and_explained_on_its_own_images(folds):
    run = harness.run(folds[1], set=SMALL)
    assert run.predictions["correct"].tolist() == [True] * 12
    assert run.scores.groupby("replicate")["target"].unique().map(list).to_dict() == {
        "0": ["a"],
        "1": ["b"],
        "2": ["c"],
    }
    assert run.summary["images"].item() == len(list((run.folder / "maps/m/gradient").iterdir())) == 12
    assert len(harness.run(folds[1], set=SMALL | {"models.m.folds": False}).predictions) == 36
    one = harness.run(folds[1], set=SMALL | {"models.m.weights": {"1": "1.pt"}})
    assert sorted(one.scores["image"]) == sorted(one.predictions["image"]) == ["4", "5", "6", "7"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models.m.weights": ["0.pt", "1.pt"]}, "2 files, and the test images have the folds"),
        ({"models.m.weights": ["0.pt", "0.pt", "1.pt"]}, "each of them once"),
        ({"models.m.weights": "0.pt"}, "would be tested on every fold"),
        ({"models.m.folds": "round"}, 'no column "round"'),
        ({"models.m.seeds": [0, 1]}, "give it with `init`"),
        ({}, "lie in several folds"),
    ],
)
def test_folds_that_do_not_fit_are_refused(folds, settings, message):
    table, suite = folds
    table.assign(patient=table["patient"] if settings else [*"xyzw"] * 3).to_csv("t.csv", index=False)
    with pytest.raises(harness.Refusal, match=message):
        harness.plan(suite, set=settings)


GROWING = """
import torch
from adapters import register

@register("blind")
def blind(probe):
    return probe.explain("random") ** 2

@register("faint")
def faint(probe):
    exact = probe.explain("occlusion", window=4, stride=4, baseline={"name": "blur", "sigma": 3.2})
    noise = torch.stack([torch.randn(1, 8, 8, generator=g) for g in probe.generators()])
    return exact / exact.std((1, 2), keepdim=True) + 5 * torch.nn.functional.interpolate(noise, 32)[:, 0]
"""


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    from tests.conftest import Project

    project = Project(tmp_path_factory.mktemp("grown")).create()
    settings = {
        "plugins": [project.write("plugin.py", GROWING)],
        "dataset.images": 480,
        "training.epochs": 3,
        "cohort": {"select": "all", "limit": "auto"},
        "explainers": ["blind", "faint"],
        "metrics": ["added_faithfulness"],
        "controls": False,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reports.output.write_figures", lambda *_: [])
        return project, settings, project.run(settings)


def test_a_cohort_grows_while_a_verdict_is_open_and_an_uninformative_explainer_stops(grown):
    project, settings, run = grown
    verdict, looks = run.verdict.set_index("explainer"), run.study.cohort.looks
    assert verdict.loc["blind", "verdict"] == "uninformative"
    assert verdict.loc["blind", "images"] in looks
    assert verdict.loc["blind", "images"] < verdict.loc["faint", "images"] == run.study.cohort.images
    assert not harness.plan(project.suite, set=settings, out=project.out).steps


def test_a_growing_run_ends_alike_when_interrupted_or_on_two_workers(grown, tmp_path, monkeypatch):
    project, settings, expected = grown
    keep, kept = Scoring._keep_score, []

    def interrupted(self, *result):
        kept.append(keep(self, *result))
        if len(self.scores) > expected.study.cohort.looks[0] and len(kept) % 7 == 0:
            raise KeyboardInterrupt

    (out := tmp_path / "run" / "store").mkdir(parents=True)
    shutil.copyfile(project.out / "store/study.txt", out / "study.txt")
    shutil.copytree(project.out / "store/weights", out / "weights")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scoring, "_keep_score", interrupted)
        project.run(settings, out=out.parent)
    run = project.run(settings, out=out.parent, workers=2)
    assert run.images["in_cohort"].equals(expected.images["in_cohort"])
    pd.testing.assert_frame_equal(run.verdict, expected.verdict, atol=1e-4)
