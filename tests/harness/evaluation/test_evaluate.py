import numpy as np
import pandas as pd
import pytest
import quantus
import timm
import torch
from captum.attr import InputXGradient
from pandas.testing import assert_frame_equal
from PIL import Image
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import harness
from adapters import EXPLAINERS
from adapters.options import defaults
from harness.metrics import METRICS
from reports import Run
from tests.harness.evaluation.conftest import MEAN, STD
from tests.networks import CLASSES, fresh, small_cnn

KEY = ["model", "explainer", "metric", "image"]
FEW = {
    "samples": 3, "steps": 3, "runs": 4, "pixels": 20, "repeats": 1, "draws": 2, "segments": 2, "grid": 2,
    "patch_size": 8, "window": 8,
}  # fmt: skip
SMALL = {
    "cohort": {"select": "all"},
    "controls": False,
    "explainers": ["gradient"],
    "metrics": ["sparseness"],
}


def cheap(entry):
    options = {name: FEW[name] for name in defaults(entry.function).keys() & FEW.keys()}
    return options | ({"samples": 8} if entry.name in ("kernel_shap", "partition_shap", "lime") else {})


def in_order(table, key=KEY):
    return table.drop(columns="dataset").sort_values(key).reset_index(drop=True)


@pytest.fixture
def files(tmp_path, pictures, labels, masks, monkeypatch):
    """The same images, labels and masks as the data set of a suite."""
    monkeypatch.chdir(tmp_path)
    for index, (image, mask) in enumerate(zip(pictures, masks, strict=True)):
        Image.fromarray((image * 255).round().byte().permute(1, 2, 0).numpy()).save(f"{index}.png")
        Image.fromarray(mask.numpy()).save(f"{index}_region.png")
    rows = [(f"{i}.png", CLASSES[label], f"{i}_region.png") for i, label in enumerate(labels)]
    pd.DataFrame(rows, columns=["image", "label", "mask"]).to_csv("table.csv", index=False)
    return {"name": "table", "root": "table.csv", "size": pictures.shape[-1], "classes": CLASSES}


def small_vit():
    torch.manual_seed(0)
    return timm.models.VisionTransformer(16, 4, num_classes=3, embed_dim=8, depth=2, num_heads=2)


def both_ways(build, dataset, pictures, labels, masks, **keys):
    with open("net.py", "w") as file:  # noqa: PTH123
        file.write(f"from {__name__} import {build.__name__} as build")
    keys |= {"cohort": {"select": "all", "limit": 2}}
    model = {"arch": "net.py:build", "mean": MEAN, "std": STD}
    stored = harness.run({"dataset": dataset, "models": {"model": model}} | keys, out=build.__name__)
    live = harness.evaluate(
        harness.classifier(build(), MEAN, STD, classes=CLASSES), pictures, labels, masks=masks, **keys
    )
    assert stored.failures.empty
    assert_frame_equal(in_order(live.scores), in_order(stored.scores), rtol=1e-3, atol=1e-5)
    return live, stored


def test_every_explainer_gives_a_runs_maps(files, pictures, labels, masks):
    explainers = {e.name: cheap(e) for e in EXPLAINERS.loaded() if e.is_builtin and not e.from_file}
    compared = {"bcos"}
    for build in (small_cnn, small_vit):
        left = {name: options for name, options in explainers.items() if name not in compared}
        live, stored = both_ways(
            build, files, pictures, labels, masks, explainers=left, metrics=["complexity"]
        )
        for model, explainer, image in live.scores[["model", "explainer", "image"]].to_numpy():
            expected = stored.maps.map(model, explainer, image)
            assert (
                np.abs(live.maps.map(model, explainer, image) - expected).max() <= 1e-3 * abs(expected).max()
            )
        compared |= set(live.scores["explainer"])
    assert compared >= explainers.keys()


def test_a_bcos_classifier_gives_a_runs_maps(files, pictures, labels):
    model = fresh("bcos_resnet18", size=16)
    model.weights().write("bcos.safetensors")
    keys = SMALL | {"explainers": ["bcos"]}
    stored = harness.run(
        {"dataset": files, "models": {"model": {"arch": "bcos_resnet18", "weights": "bcos.safetensors"}}}
        | keys
    )
    assert_frame_equal(
        in_order(harness.evaluate(model, pictures, labels, **keys).scores), in_order(stored.scores)
    )


@pytest.mark.parametrize("size", [32])
def test_every_metric_gives_a_runs_scores(files, pictures, labels, masks, hasty_twins):
    # roar retrains, which only a suite's model can.
    metrics = {m.name: cheap(m) for m in METRICS.loaded() if m.is_builtin and m.per != "split"}
    explainers = ["input_x_gradient", "gradcam"]
    live, stored = both_ways(
        small_cnn, files, pictures, labels, masks, explainers=explainers, metrics=metrics, controls=False
    )
    assert {*live.scores["metric"], *live.pairs["metric"]} == metrics.keys()
    assert live.scores.query("metric == 'planted'")["value"].notna().any()
    pair = ["metric", "similarity", "image"]
    assert_frame_equal(in_order(live.pairs, pair), in_order(stored.pairs, pair), rtol=1e-3, atol=1e-5)
    assert_frame_equal(live.task.drop(columns="dataset"), stored.task.drop(columns="dataset"))


def test_a_shuffling_normalising_loader_keeps_images_with_their_masks(
    network, pictures, normalised, labels, masks, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model, keys = harness.classifier(network, MEAN, STD), SMALL | {"metrics": ["attribution_localisation"]}
    expected = harness.evaluate(model, pictures, labels, masks=masks, **keys).scores
    dataset = TensorDataset(normalised, labels)
    items = ({"image": x, "label": y, "mask": m} for x, y, m in zip(normalised, labels, masks, strict=True))
    for source, given in [
        (DataLoader(dataset, 4, shuffle=True, drop_last=True), masks),
        (DataLoader(dataset, 4, sampler=WeightedRandomSampler([9, 1, 1, 1, 1, 1], 20)), masks),
        (DataLoader(dataset, None, shuffle=True), masks),
        (dataset, masks),
        (items, None),
    ]:
        assert_frame_equal(
            harness.evaluate(model, source, masks=given, normalised=True, **keys).scores, expected
        )
    assert not list(tmp_path.iterdir())


def test_functions_arrays_and_quantus_objects_are_explainers_and_metrics(network, pictures, labels):
    def with_captum(model, inputs, targets):
        return InputXGradient(model).attribute(inputs.requires_grad_(), targets)

    def as_in_quantus(model, inputs, targets, **_):
        return with_captum(model, torch.from_numpy(inputs), torch.from_numpy(targets)).detach().numpy()

    model = harness.classifier(network, MEAN, STD)
    finished = harness.explain("input_x_gradient", model, pictures, labels)
    explainers = [
        "input_x_gradient",
        with_captum,
        as_in_quantus,
        {"of_probe": lambda p: p.encoded * p.gradient},
        finished,
    ]
    metrics = ["deletion", quantus.Complexity(disable_warnings=True)]
    run = harness.evaluate(model, pictures, labels, **SMALL | {"explainers": explainers, "metrics": metrics})
    values = run.scores.pivot(index=["metric", "image"], columns="explainer", values="value")
    assert values.shape == (12, 5)
    np.testing.assert_allclose(values, values[["input_x_gradient"] * 5], rtol=1e-4)
    assert "with_captum" in run._repr_html_()


def test_with_a_folder_only_what_has_changed_is_computed(network, pictures, labels, tmp_path, computed):
    scale = [1.0]

    def again(images=pictures):
        computed.clear()
        explainers = ["gradient", {"mine": lambda probe: probe.images[:, 0] ** scale[0]}]
        harness.evaluate(network, images, labels, out=tmp_path / "run", **SMALL | {"explainers": explainers})
        return sorted(explainer for explainer, _ in computed)

    assert (len(again()), again()) == (12, [])
    scale[0] = 2.0
    assert again() == ["mine"] * 6
    assert again(torch.cat([pictures[:5], 1 - pictures[5:]])) == ["gradient", "mine"]
    network[0].weight.data[0] *= 2
    assert len(again()) == 12
    network[2] = torch.nn.Tanh()
    assert len(again()) == 12
    network.threshold = 0.9  # It shows on none of these images, but might on others.
    assert len(again()) == 12
    assert len(Run(tmp_path / "run").scores) == 12


def test_finished_maps_are_scored_without_a_model_also_from_a_suite(files, pictures, labels, masks, tmp_path):
    maps = masks.float().roll(4, 2)
    (tmp_path / "theirs").mkdir()
    for index, map_ in enumerate(maps):
        np.save(tmp_path / "theirs" / f"{index}.npy", map_)
    stored = harness.run(
        {"dataset": files, "explainers": {"theirs": {"method": "precomputed", "folder": "theirs"}}}
    )
    live = harness.evaluate(None, pictures, labels, masks=masks, explainers={"theirs": maps})
    for run in (stored, live):
        assert run.summary.query("explainer == 'theirs' and metric == 'attribution_localisation'")[
            "value"
        ].item() == pytest.approx(0.5)
        assert not run.has_model
    with pytest.raises(harness.Refusal, match="there is none, and gradcam needs one"):
        harness.run({"dataset": files, "explainers": ["gradcam"]})


def test_no_metrics_makes_maps_only(finished):
    run = finished.run({"metrics": []})
    assert run.scores.empty
    assert len(list((run.folder / "maps/cnn/gradcam").iterdir())) == 3


def test_a_data_sets_class_order_is_seen_through_a_subset_and_a_loader(network, pictures, labels):
    dataset = TensorDataset(pictures, labels)
    dataset.classes = ["a", "b", "c"]
    model = harness.classifier(network, classes={"a": 2, "b": 1, "c": 0})
    with pytest.raises(harness.Refusal, match="as a, b, c, and the model as c, b, a"):
        harness.evaluate(model, DataLoader(Subset(dataset, range(4)), 2), **SMALL)


def test_what_was_wrapped_for_quantus_is_ours_again(network, pictures, labels):
    model, keys = harness.classifier(network, MEAN, STD), SMALL | {"metrics": ["deletion"]}
    wrapped = {
        "metrics": [harness.quantus.metric("deletion", disable_warnings=True)],
        "explainers": [harness.quantus.explain_func("gradient")],
    }
    assert_frame_equal(
        *(harness.evaluate(model, pictures, labels, **k).scores for k in (keys, keys | wrapped))
    )


class EndsEarly(torch.utils.data.IterableDataset):
    def __len__(self):
        return 6

    def __iter__(self):
        yield torch.rand(3, 16, 16), 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"labels": y[:5]}, "labels: there are 6 images, so give 6, not 5"),
        (lambda x, y: {"labels": y + 1}, "labels: .* from 0 to 2"),
        (lambda x, y: {"labels": [["a", "b"]] * 6}, "or a row with 0 or 1"),
        (lambda x, y: {"labels": pd.get_dummies(y.numpy())}, "columns in the model's order"),
        (lambda x, y: {"images": ["a.png"] * 6}, "Files are read through a suite"),
        (lambda x, y: {"images": DataLoader([x[0], x[1, :1]], 2)}, "reading them raised"),
        (lambda x, y: {"batch_size": 0}, "^batch_size 0"),
        (lambda x, y: {"groups": 6}, "give a list of 6"),
        (lambda x, y: {"labels": None}, "labels: give one"),
        (lambda x, y: {"groups": "abc"}, "groups: there are 6 images"),
        (lambda x, y: {"groups": [1, 1, 2, 2, 3, np.nan]}, "image 5 is missing"),
        (lambda x, y: {"images": iter(x[:4])}, "labels: there are 4 images"),
        (lambda x, y: {"images": iter([])}, "there are none"),
        (lambda x, y: {"images": EndsEarly(), "labels": None}, "ended after 1 of its 6"),
        (
            lambda x, y: {"images": DataLoader(x, sampler=SubsetRandomSampler([0, 2]))},
            "draws its own order",
        ),
        (lambda x, y: {"explainers": [x[:2, 0]]}, "maps: there are 6 images"),
        (lambda x, y: {"explainers": [lambda a, b: a]}, "an explainer is a function of"),
        (lambda x, y: {"metrics": [quantus.Sparseness]}, "is a class"),
        (lambda x, y: {"cohort": {"limt": 3}}, 'Did you mean "limit"'),
        (lambda x, y: {"cohort": {"limit": "auto"}}, "need the metric added_faithfulness"),
    ],
)
def test_bad_input_gets_one_refusal(change, message, network, pictures, labels):
    with pytest.raises(harness.Refusal, match=message):
        harness.evaluate(
            **{"model": network, "images": pictures, "labels": labels} | SMALL | change(pictures, labels)
        )
