"""Whole runs: what they write, what they compute again, and what they refuse."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytest import approx
from safetensors.torch import load_file

import harness
from harness.evaluation.samples import Samples, tiled
from model_zoo.training.loop import Training

OCCLUSION = '''
    from adapters import Probe, register
    from captum.attr import Occlusion


    @register("my_occlusion", tag="Occ")
    def my_occlusion(probe: Probe, *, window: int = 16):
        """Drop in the target's logit when a window is blacked out."""
        shape = (3, window, window)
        return Occlusion(probe.model).attribute(probe.images, shape, shape, target=probe.targets)
'''
CELL = ["model", "explainer", "metric", "image"]


def assert_same_scores(found, expected, rtol=1e-3):
    found, expected = (scores.sort_values(CELL, ignore_index=True) for scores in (found, expected))
    assert_frame_equal(found, expected, rtol=rtol, atol=rtol)


def test_a_run_holds_the_files_of_the_contract(reference):
    headers = {
        "scores": "dataset,model,replicate,explainer,metric,image,group,target,value,status",
        "images": "image,split,group,label,in_cohort,skin",
        "task": "dataset,model,replicate,accuracy,balanced_accuracy,f1,auc,images",
        "summary": "dataset,model,explainer,metric,value,low,high,images,missing",
    }
    for name, header in headers.items():
        assert ",".join(pd.read_csv(reference.folder / f"{name}.csv")) == header
    assert set(reference.scores["explainer"]) == {
        "gradient",
        "gradcam",
        "integrated_gradients",
        "random",
        "edges",
        "centre",
    }
    assert len(reference.scores) == 6 * 8 * 3
    assert reference.failures.empty
    assert reference.task["auc"].item() > 0.95
    assert reference.task["accuracy"].item() == approx(reference.predictions["correct"].mean())
    assert set(reference.images.query("in_cohort")["image"]) == set(reference.scores["image"])
    assert np.load(reference.folder / "maps/cnn/gradcam" / f"{reference.scores['image'][0]}.npy").shape == (
        32,
        32,
    )


def test_explainers_find_the_lesion_and_random_maps_do_not(reference):
    inside = reference.summary.query("metric == 'attribution_localisation'").set_index("explainer")["value"]
    chance = reference.info["metrics"]["attribution_localisation"]["chance"]
    assert inside["random"] == approx(chance, abs=0.02)
    assert inside["gradcam"] > 2 * chance


def test_passes_are_shared_between_explainers_and_metrics(finished, passes):
    metrics = [
        {"selectivity": {"patch_size": 16}},
        {"faithfulness_correlation": {"runs": 11}},
        {"max_sensitivity": {"samples": 5}},
        {"relative_representation_stability": {"samples": 5}},
    ]
    finished.run({"metrics": metrics, "cohort.limit": 1})
    assert passes == {"forward": 6 * 4 + 11, "gradient": 1 + 5 * (1 + 3)}


def test_a_new_plugin_computes_only_its_cells(finished, reference, computed):
    run = finished.run(
        {"plugins": [finished.write("occlusion.py", OCCLUSION)], "explainers.my_occlusion.window": 8}
    )
    assert {explainer for explainer, _ in computed} == {"my_occlusion"}
    assert_frame_equal(
        run.scores.query("explainer != 'my_occlusion'").reset_index(drop=True), reference.scores
    )
    assert run.failures.empty
    assert "occlusion" in (run.folder / "leaderboard.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("body", ["raise RuntimeError('no')", "return probe.images * torch.nan"])
def test_a_broken_explainer_costs_only_its_own_cells(finished, reference, body):
    run = finished.run(finished.plugin(body))
    assert set(run.failures["explainer"]) == {"mine"}
    assert len(run.failures) == 8 * 3
    assert run.failures["value"].isna().all()
    assert_frame_equal(run.scores.query("explainer != 'mine'").reset_index(drop=True), reference.scores)


def test_an_explainer_that_fails_on_one_image_keeps_the_others(finished):
    settings = finished.plugin("assert (probe.targets != 0).all(); return probe.images")
    run = finished.run(settings | {"metrics": ["sparseness"]})
    assert run.failures["target"].tolist() == ["dots"]


def test_a_metric_registers_in_a_few_lines(finished):
    source = """
        from harness import register_metric

        @register_metric("peak", family="Mine", better="higher")
        def peak(case, *, scale: float = 1):
            return scale * case.map.max()
    """
    run = finished.run({"plugins": [finished.write("peak.py", source)], "metrics": [{"peak": {"scale": 2}}]})
    row = run.scores.iloc[0]
    assert row["value"] == approx(2 * np.load(run.folder / f"maps/cnn/gradient/{row['image']}.npy").max())


def test_a_metric_can_be_narrowed_and_explain_more_cheaply(finished, reference):
    narrowed = {
        "explainers": ["integrated_gradients"],
        "explainer_options": {"integrated_gradients": {"steps": 1}},
    }
    cheap = finished.run({"metrics": [{"sparseness": narrowed}]}).scores
    plain = finished.run({"metrics": ["sparseness"], "explainers.integrated_gradients.steps": 1}).scores
    assert cheap["value"].tolist() == plain.query("explainer == 'integrated_gradients'")["value"].tolist()


def test_neither_batch_size_nor_company_moves_a_score(project, reference):
    run = project.run({"explainers.gradcam": False, "metrics.max_sensitivity": False}, batch_size=1)
    assert_same_scores(
        run.scores, reference.scores.query("explainer != 'gradcam' and metric != 'max_sensitivity'")
    )


def test_trained_weights_serve_another_suite_without_their_training_images(project, reference):
    model = {"init": False, "weights": reference.folder / "models/cnn.safetensors"}
    run = project.run({"models.cnn": model})
    assert_frame_equal(run.task, reference.task)
    assert_same_scores(run.scores, reference.scores)
    leaking = {"models.cnn": model, "dataset.split": "grouped", "seed": 1}
    assert "were trained on" in project.refusal(leaking)


def test_a_child_trains_after_its_parent_and_again_when_the_parent_changes(project):
    arch = f"{project.folder}/tiny.py:tiny"
    models = {
        "child": {"arch": arch, "init": "parent", "epochs": 1, "learning_rate": 1e-9},
        "parent": {"arch": arch, "init": "scratch", "id": 3},
        "cnn": False,
    }
    settings = {"models": models, "metrics": ["sparseness"]}
    for epochs in (1, 2):
        run = project.run(settings | {"cohort.select": "all", "models.parent.epochs": epochs})
        child, parent = (load_file(run.folder / f"models/{name}.safetensors") for name in ("child", "parent"))
        assert torch.allclose(child["0.0.weight"], parent["0.0.weight"], atol=1e-6)
        assert not torch.allclose(child["4.weight"], parent["4.weight"], atol=1e-3)
    assert run.info["models"]["child"]["pretraining"] == "3"


def test_a_mosaic_holds_the_image_one_of_its_class_and_two_others(finished, monkeypatch):
    seen, subject = [], Samples.context
    monkeypatch.setattr(Samples, "context", lambda *arguments: seen.append(arguments) or subject(*arguments))
    finished.run({"seed": 5, "cohort.select": "all", "training.epochs": 1, "metrics": ["focus"]})
    for samples, _, sample, _ in seen:
        rows, flags = zip(*samples.tiles(sample), strict=True)
        assert samples.source.dataset.labels(rows)[:, sample.target].tolist() == list(flags)
        assert (sample.row in rows, len(set(rows)), sum(flags)) == (True, 4, 2)
    assert len(seen) == 3
    assert tiled(torch.arange(4).view(4, 1, 1, 1)).tolist() == [[[0, 1], [2, 3]]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models.other": {"arch": "resnet81", "init": "scratch"}}, 'Did you mean "resnet18"'),
        ({"models.other": {"arch": "resnet18"}}, "give `weights`"),
        ({"models.other": {"arch": "resnet18", "init": "cnn"}}, "do not fit"),
        ({"models.other": {"arch": "resnet18", "weights": "absent.pt"}}, "absent.pt does not exist"),
        ({"explainers.gradcam.layer": "9"}, 'no layer "9"'),
        ({"explainers.gradcam.layer": 4}, "no feature map"),
        ({"explainers": ["bcos"]}, "none applies.*bcos needs a B-cos network"),
        ({"explainers.precomputed.folder": "."}, "no map of any test image"),
        ({"quick.cohrt.limit": 1}, 'quick: cohrt.*"cohort"'),
        ({"plugins": ["absent.py"]}, "absent.py does not exist"),
        ({"dataset": {"name": "isic2018", "images": False}}, "fetch isic2018.*--data.*demo"),
    ],
)
def test_bad_input_is_refused_before_any_training(project, settings, message, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.delattr(Training, "run_epoch")
    with pytest.raises(harness.Refusal, match=message):
        project.run(settings)
    assert not project.out.exists()


def test_a_given_model_at_chance_is_refused_unless_its_mistakes_are_wanted_too(project):
    untrained = {"models.cnn.init": False, "metrics": ["sparseness"]}
    assert "no better than chance" in project.refusal(untrained)
    for select in ("all", "wrong"):
        assert project.run(untrained | {"cohort.select": select}).failures.empty


def test_odd_names_stay_inside_the_run(finished):
    run = finished.run({"explainers": [{"../=a|b": {"method": "gradient"}}], "metrics": ["sparseness"]})
    assert "../=a|b" in set(run.scores["explainer"])
    assert len(list((run.folder / "maps/cnn").glob("*/*.npy"))) == 4 * 3


def test_plan_changes_nothing_and_knows_what_is_left(project, capsys):
    before = harness.plan(project.suite, out=project.out)
    assert not project.out.exists()
    assert [step.work.split()[0] for step in before.steps] == ["Decode", "Train", "Test", "Score", "Look"]
    assert "skipped bcos (needs a B-cos network)" in str(before)
    assert "Grouped by patient: " in str(before)
    assert project.run().study.dataset.grouped_by == ["patient"]
    assert "Grouped by patient: " in capsys.readouterr().err
    files = {file: file.stat().st_mtime_ns for file in project.out.rglob("*")}
    assert not harness.plan(project.suite, out=project.out).steps
    (step,) = harness.plan(project.suite, out=project.out, set=["explainers.input_x_gradient={}"]).steps
    assert step.work == "Score cnn: 24 scores"
    assert files == {file: file.stat().st_mtime_ns for file in project.out.rglob("*")}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_scores(project, reference):
    given = {"models.cnn": {"init": False, "weights": reference.folder / "models/cnn.safetensors"}}
    on_cpu, on_gpu = (project.run(given, device=name, out=project.folder / name) for name in ("cpu", "cuda"))
    assert_same_scores(on_gpu.scores, on_cpu.scores, rtol=5e-3)


def test_precomputed_maps_score_as_their_explainer_and_follow_their_files(finished, reference):
    folder = shutil.copytree(finished.out / "maps/cnn/gradient", finished.folder / "theirs")
    settings = {"explainers": [{"precomputed": {"folder": folder}}], "controls": False}
    scores = finished.run(settings).scores
    expected = reference.scores.query("explainer == 'gradient' and metric in @scores.metric")
    assert scores["value"].tolist() == expected["value"].tolist()
    assert set(reference.scores["metric"]) - set(scores["metric"]) == {
        "focus", "max_sensitivity", "relative_representation_stability"
    }  # fmt: skip
    first, second, _ = sorted(folder.iterdir())
    np.save(first, np.zeros((4, 4)))
    second.unlink()
    assert finished.run(settings).scores.query("metric == 'sparseness'")["status"].tolist() == [
        "zero_map",
        "no_map",
        "ok",
    ]


def test_a_guide_may_be_a_label_and_shows_in_the_report(finished):
    guided = {"guide": "integrated_gradients", "sign": "positive"}
    run = finished.run({"explainers.guided_gradcam": guided, "metrics": ["sparseness"]})
    cam, guide, product = (
        np.load(min((run.folder / "maps/cnn" / name).iterdir()))
        for name in ("gradcam", "integrated_gradients", "guided_gradcam")
    )
    assert product == approx((cam * guide).clip(min=0))
    assert "(guide Integrated Gradients, positive)" in (run.folder / "leaderboard.md").read_text(
        encoding="utf-8"
    )


def test_a_guided_map_does_not_depend_on_the_explainers_beside_it(finished, computed):
    settings = {"explainers.guided_gradcam": {}, "metrics": ["sparseness"]}
    finished.run(settings)
    computed.clear()
    finished.run(settings | {"explainers.guided_backprop.sign": "positive"})
    assert set(computed) == {("guided_backprop", "sparseness")}


def test_a_server_without_libgl_is_told_before_any_training(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "apt-get install libgl1" in project.refusal({"metrics": ["effective_complexity"]})
    assert not project.out.exists()
