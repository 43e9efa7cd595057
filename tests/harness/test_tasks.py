"""Suites of a regression and of a segmentation, on networks whose answers are known."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from pytest import approx

import harness
from reports import Run, write_reports
from tests.conftest import Project
from tests.test_devices import gpu

IMAGES, SIZE = 14, 32
NETWORKS = """
import torch
from torch import nn

def colours():
    '''Logits of background, red and green, from the mean colour of 3×3 pixels. No control foresees blue.'''
    smooth, head = nn.Conv2d(3, 3, 3, padding=1, bias=False), nn.Conv2d(3, 3, 1)
    smooth.weight.data = torch.eye(3).view(3, 3, 1, 1).repeat(1, 1, 3, 3) / 9
    head.weight.data = torch.tensor([[0.0, 0, 0], [9, 0, 4], [0, 9, -4]]).view(3, 3, 1, 1)
    head.bias.data = torch.tensor([6.0, 0, 0])
    return nn.Sequential(smooth, nn.ReLU(), head)

def red(sign=1):
    '''About the number of red pixels.'''
    find, head = nn.Conv2d(3, 2, 1), nn.Linear(2, 1, bias=False)
    find.weight.data = torch.tensor([[1.0, 0, 0], [0, 1, 0]]).view(2, 3, 1, 1)
    find.bias.data.fill_(-0.5)
    head.weight.data = torch.tensor([[sign * 2.2 * 32**2, 0]])
    return nn.Sequential(find, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)

def backwards():
    return red(-1)
"""
MODEL = {"mean": 0, "std": 1}
COMMON = {
    "name": "tasks",
    "explainers": {"input_x_gradient": {}, "gradcam": {}, "iba": {}},
    "metrics": {"added_faithfulness": {}, "pointing_game": {}, "deletion": {}, "planted": {}},
}
DATA = {"name": "table", "root": "labels.csv", "size": SIZE}
SUITES = {
    "regression": {
        "dataset": DATA | {"task": "regression"},
        "models": {"net": {"arch": "nets.py:red", **MODEL}},
    },
    "segmentation": {
        "dataset": DATA | {"task": "segmentation", "classes": ["background", "red", "green"]},
        "models": {"net": {"arch": "nets.py:colours", **MODEL}},
    },
}


def drawn():
    """A red and a green box on noise. The first image's do not show, and the second has none."""
    stream = np.random.default_rng(0)
    pixels, masks = stream.integers(0, 100, (IMAGES, SIZE, SIZE, 3), np.uint8), []
    for index, image in enumerate(pixels):
        masks.append(mask := np.zeros((SIZE, SIZE), np.uint8))
        for label, top in () if index == 1 else ((1, 2), (2, 17)):
            height, width, left = stream.integers(6, 14, 3)
            mask[top : top + height, left : left + width] = label
            if index:
                image[mask == label, label - 1] = 255
    return pixels, np.stack(masks)


PIXELS, MASKS = drawn()
AREAS = (MASKS == 1).sum((1, 2)) + 0.5


def project_of(folder, task):
    project, names = Project(folder), [f"{index:02}" for index in range(IMAGES)]
    for name, pixels, mask in zip(names, PIXELS, MASKS, strict=True):
        Image.fromarray(pixels).save(folder / f"{name}.png")
        Image.fromarray(mask).save(folder / f"{name}_mask.png")
    columns = {"image": [f"{n}.png" for n in names], "mask": [f"{n}_mask.png" for n in names]}
    table = pd.DataFrame(columns | {"site": ["north", "south"] * (IMAGES // 2)})
    table = table.assign(label=AREAS) if task == "regression" else table
    table.to_csv(folder / "labels.csv", index=False)
    project.write("nets.py", NETWORKS)
    project.write("suite.yaml", yaml.safe_dump(COMMON | SUITES[task], sort_keys=False))
    return project


def network(name):
    exec(NETWORKS, functions := {})
    return functions[name]()


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """They take longer than these runs."""
    with mock.patch("reports.output.write_figures", return_value=[]):
        yield


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    projects = {task: project_of(tmp_path_factory.mktemp(task), task) for task in SUITES}
    return {task: (project, project.run()) for task, project in projects.items()}


@torch.no_grad()
def answers(name):
    return network(name)(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255)


def test_a_regressions_task_scores_are_its_error_and_correlation(runs):
    run, predicted = runs["regression"][1], answers("red")[:, 0].numpy()
    assert run.predictions["label"].tolist() == AREAS.tolist()
    assert run.predictions["error"].to_numpy() == approx(predicted - AREAS, abs=1e-3)
    summary = run.task_summary.set_index("score")
    errors = predicted - AREAS
    expected = [abs(errors).mean(), np.sqrt((errors**2).mean()), np.corrcoef(predicted, AREAS)[0, 1]]
    assert summary.loc[["mae", "rmse", "correlation"], "value"].tolist() == approx(expected, 1e-4)
    assert ((summary["low"] < summary["value"]) & (summary["value"] < summary["high"])).all()
    north = run.subgroups.query("metric == 'mae' and level == 'north'")
    assert north["value"].item() == approx(abs(errors[::2]).mean(), 1e-4)
    assert set(run.cohort["target"]) == {"value"} and len(run.cohort) == IMAGES


def test_a_segmentations_dice_is_monais(runs):
    from monai.metrics import DiceMetric
    from monai.networks import one_hot

    run, metric = runs["segmentation"][1], DiceMetric(include_background=False)
    each = metric(
        one_hot(answers("colours").argmax(1, True), 3), one_hot(torch.from_numpy(MASKS)[:, None], 3)
    )
    np.testing.assert_allclose(run.predictions[["dice_red", "dice_green"]], each, atol=1e-6)
    (row,) = run.task_summary.itertuples()
    assert row.low < row.value == approx(float(metric.aggregate()), 1e-5) and row.value < row.high < 1


def test_each_class_is_explained_in_its_own_region_and_an_empty_one_has_no_value(runs):
    run = runs["segmentation"][1]
    assert set(run.cohort["target"]) == {"red", "green"} and "01" not in set(run.cohort["image"])
    assert set(run.scores.query("image == '00'")["status"]) == {"empty_region"}
    hits = run.scores.query("metric == 'pointing_game' and explainer == 'input_x_gradient' and image != '00'")
    assert hits["value"].tolist() == [1] * (IMAGES - 2)
    for image, target in hits[["image", "target"]].to_numpy():
        shown = np.asarray(run.maps.mask(image)) > 0
        assert (shown == (MASKS[int(image)] == 1 + (target == "green"))).all()


@pytest.mark.parametrize("task", SUITES)
def test_there_is_a_verdict_and_what_needs_classes_says_so(runs, task, tmp_path):
    run = Run(runs[task][1].folder)
    assert run.verdict.set_index("explainer")["verdict"]["input_x_gradient"] == "informative"
    assert run.failures.empty and run.study.patches == "not_applicable"
    assert "classifies" in run.study.models["net"].inapplicable["iba"]
    lacking = run.scores.query("metric in ('deletion', 'planted') and status != 'empty_region'")
    assert set(lacking["status"]) == {"needs_classes"}
    assert run.figures
    write_reports([run], tmp_path, anonymous=True)
    assert pd.read_csv(tmp_path / "task_summary.csv")["value"].notna().all()


def test_a_segmentation_has_the_same_scores_on_a_gpu(tmp_path, runs):
    project, expected = runs["segmentation"]
    with gpu() as device:
        run = project.run({"cohort.limit": 2}, device=str(device), out=tmp_path)
    both = run.scores.merge(expected.scores, on=["explainer", "metric", "image", "status"])
    assert len(both) == len(run.scores) and run.task.equals(expected.task)
    np.testing.assert_allclose(both["value_x"], both["value_y"], atol=1e-3)


def test_a_mask_as_the_region_is_another_result_and_changes_with_the_mask(tmp_path, passes):
    project, only = project_of(tmp_path, "segmentation"), {"metrics": [], "cohort.images": ["00", "02"]}
    only |= {"cohort.target": "green", "controls": False}

    def gradient_sums(**more):
        maps = project.run(only | more).maps
        return [
            None if (m := maps.map("net", "input_x_gradient", i)) is None else m.sum() for i in ("00", "02")
        ]

    def expected(image, mask):
        return approx(float(answers("colours")[image, 2][mask == 2].sum()), 1e-3)

    assert gradient_sums()[0] is None
    assert gradient_sums(**{"cohort.region": "mask"}) == [expected(0, MASKS[0]), expected(2, MASKS[2])]
    passes.clear()
    gradient_sums(**{"cohort.region": "mask"})
    assert not passes
    Image.fromarray(MASKS[3]).save(tmp_path / "02_mask.png")
    assert gradient_sums(**{"cohort.region": "mask"})[1] == expected(2, MASKS[3])


def test_named_grades_count_from_zero_in_the_order_given(tmp_path):
    project, table = project_of(tmp_path, "regression"), pd.read_csv(tmp_path / "labels.csv")
    grades = np.digitize(AREAS, [60, 100])
    table.assign(label=np.take(["none", "Mild", "severe"], grades)).to_csv(
        tmp_path / "labels.csv", index=False
    )
    assert "is no number" in project.refusal()
    run = project.run({"dataset.classes": ["none", "mild", "severe"], "metrics": [], "cohort.limit": 1})
    assert run.predictions["label"].tolist() == grades.tolist()


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("regression", {"models.net.init": "scratch"}, "yaml: models.net.init: only classifiers are trained"),
        ("segmentation", {"models.net.init": "scratch"}, "only classifiers are trained"),
        ("regression", {"metrics.roar": {}}, "does not apply to a regression"),
        ("regression", {"cohort.select": "most_confident"}, "right or wrong"),
        ("regression", {"cohort.region": "mask"}, "only a segmentation"),
        ("regression", {"models.net.arch": "backwards"}, "no better than chance"),
        ("regression", {"models.net.arch": "colours"}, "dataset.task: segmentation"),
        ("regression", {"dataset.task": "classification"}, "dataset.task: regression"),
        ("segmentation", {"dataset.classes": ["background", "lesion"]}, "background first"),
        (
            "segmentation",
            {"dataset.classes": ["background", "green", "red"], "dataset.mask_values": [2, 1]},
            "chance",
        ),
        ("segmentation", {"cohort.target": "background"}, "is the background"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(tmp_path, task, settings, message):
    if arch := settings.get("models.net.arch"):
        settings = {"models.net.arch": f"{tmp_path / 'nets.py'}:{arch}"}
    assert message in project_of(tmp_path, task).refusal(settings)


def test_a_mask_value_that_is_no_class_is_refused(tmp_path):
    project = project_of(tmp_path, "segmentation")
    Image.fromarray(2 * MASKS[2]).save(tmp_path / "02_mask.png")
    assert "the mask of 02 has the value 4" in project.refusal()


@pytest.mark.parametrize("given", ["values", "masks", "one-hot masks", "items"])
def test_evaluate_gives_what_the_suite_gives(runs, given):
    task, masks = "regression" if given == "values" else "segmentation", torch.from_numpy(MASKS)
    classes = SUITES[task]["dataset"].get("classes")
    model = harness.classifier(network("colours" if classes else "red"), task=task, classes=classes)
    data = {
        "values": {"images": PIXELS, "labels": AREAS, "masks": MASKS},
        "masks": {"images": PIXELS, "masks": MASKS},
        "one-hot masks": {"images": PIXELS, "labels": torch.stack([masks == c for c in range(3)], 1)},
        "items": {"images": list(zip(torch.from_numpy(PIXELS).movedim(-1, 1), masks[:, None], strict=True))},
    }[given]
    ids, metrics = [f"{index:02}" for index in range(IMAGES)], ["added_faithfulness", "pointing_game"]
    run, suite = (
        harness.evaluate(model, **data, ids=ids, explainers=["gradcam"], metrics=metrics),
        runs[task][1],
    )
    columns = ["value", "low", "high"]
    np.testing.assert_allclose(run.task_summary[columns], suite.task_summary[columns], rtol=1e-5)
    both = run.scores.merge(suite.scores, on=["explainer", "metric", "image", "target", "status"])
    assert len(both) == len(run.scores)
    np.testing.assert_allclose(both["value_x"], both["value_y"], atol=1e-4)


def test_without_masks_a_segmentation_has_a_verdict_and_no_dice():
    model = harness.classifier(
        torch.nn.Sequential(network("colours"), torch.nn.Softmax(1)), task="segmentation"
    )
    run = harness.evaluate(model, PIXELS, explainers=["input_x_gradient"], metrics=["added_faithfulness"])
    assert run.verdict["verdict"].tolist() == ["informative"] and len(run.cohort) == IMAGES - 2
    assert run.task["dice"].isna().all() and run.findings


@pytest.mark.parametrize(
    ("name", "options", "arguments", "message"),
    [
        ("red", {}, {"labels": AREAS}, 'task="regression"'),
        ("red", {"task": "regression"}, {"labels": [np.nan, *AREAS[1:]]}, "finite number"),
        ("colours", {}, {"labels": [0] * IMAGES}, 'task="segmentation"'),
        ("colours", {"task": "segmentation"}, {"masks": 2 * MASKS}, "the value 4"),
        ("colours", {"task": "segmentation"}, {"masks": MASKS, "labels": AREAS}, "none beside"),
        ("colours", {"task": "segmentation"}, {"cohort": {"region": "mask"}}, "have no masks"),
        ("colours", {"task": "segmentation", "link": "sigmoid"}, {"masks": MASKS}, "one class a pixel"),
    ],
)
def test_evaluate_refuses_what_does_not_suit_the_task(name, options, arguments, message):
    with pytest.raises(harness.Refusal, match=message):
        harness.evaluate(harness.classifier(network(name), **options), PIXELS, **arguments)
