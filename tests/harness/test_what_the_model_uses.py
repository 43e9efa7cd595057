"""Decisive patches and marked regions, on networks whose rule is known."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import harness
from harness.evaluation.hiding import elsewhere, filled_from_around
from harness.evaluation.patches import blended, paste_strongest
from reports import Run, write_reports
from reports.content.findings import findings

CHEAP = {"explainers": ["gradient"], "metrics": [], "controls": False, "cohort": {"limit": 6}}
NETWORK = """
import torch

class Rule(torch.nn.Module):
    "The second class is called if the image is bright as a whole, or has a white dot anywhere."

    def __init__(self, reads_dots=True):
        super().__init__()
        self.dots = torch.nn.Parameter(torch.tensor(40.0 * reads_dots))

    def forward(self, images):
        values = images.flatten(1)
        score = 20 * (values.mean(1) - 0.4) + self.dots * (values.amax(1) - 0.7).relu()
        return torch.stack([-score, score], 1)

def rule():
    return Rule()
"""
exec(NETWORK, scope := {})
Rule = scope["Rule"]


def scenes(shape=(3, 24, 24), count=48, dotted=1 / 3):
    """Dark images of class 0, and bright ones of class 1. Some of those are dark with a white dot instead."""
    stream, labels = np.random.default_rng(0), np.arange(count) % 2
    images, dots = stream.uniform(0.25, 0.35, (count, *shape)), np.zeros((count, *shape[1:]), bool)
    for number, at in enumerate(np.flatnonzero(labels)):
        if number < dotted * count / 2:
            corner = [stream.integers(side - 1) for side in shape[1:]]
            dots[at, *(slice(start, start + 2) for start in corner)] = True
            images[at, :, dots[at]] = 1
        else:
            images[at] += 0.2
    return images.astype(np.float32), labels, dots


@pytest.mark.parametrize("shape", [(3, 24, 24), (2, 20, 32), (1, 12, 14, 12)])
def test_a_mark_on_a_third_of_a_class_is_one_suspect_cluster(shape):
    images, labels, dots = scenes(shape)
    run = harness.evaluate(Rule(), images, labels, **CHEAP)
    [suspect] = run.patches[run.patches["suspect"]].to_dict("records")
    assert (suspect["class"], suspect["flipped_by_chance"]) == ("1", 0)
    assert suspect["flipped"] > 0.9
    sources = run.pasted[(run.pasted["class"] == "1") & (run.pasted["cluster"] == suspect["cluster"])]
    assert dots[sources["image"].astype(int)].reshape(len(sources), -1).any(1).all()
    assert len(sources) >= 7  # Of eight
    pictures = run.patch_pictures("model", "1", suspect["cluster"])
    assert [np.asarray(picture).max() for picture in pictures] == [255] * len(sources)
    assert "A small patch decides 1" in run.findings["Possible shortcut"][0]


def test_a_mark_that_the_model_ignores_is_not_suspect_and_the_finding_says_what_was_tried():
    images, labels, dots = scenes()
    images[dots.any((1, 2))] = (images[dots.any((1, 2))] + 0.2).clip(max=1)
    run = harness.evaluate(Rule(reads_dots=False), (255 * images).astype(np.uint8), labels, **CHEAP)
    assert len(run.pasted) == 48
    assert not run.patches["suspect"].any()
    said = " ".join(run.findings["Where the evidence lies"])
    assert "of 48 patches" in said
    assert "would not show" in said


def test_only_a_class_with_a_decisive_patch_among_its_first_gets_more(monkeypatch):
    monkeypatch.setattr("harness.stages.patches.FIRST_LOOK", 10)
    monkeypatch.setattr("harness.runner.FIRST_LOOK", 10)
    pasted = []
    monkeypatch.setattr(
        "harness.stages.patches.paste_strongest", lambda *given: pasted.append(1) or paste_strongest(*given)
    )
    run = harness.evaluate(Rule(), *scenes()[:2], **CHEAP)
    assert run.pasted["class"].value_counts().to_dict() == {"0": 10, "1": 24}
    assert (len(pasted), run.patches["suspect"].sum()) == (34, 1)


def test_a_pasted_patch_loses_half_of_its_step_in_brightness_and_keeps_its_colour_and_contrast():
    patch, beneath, opacity = torch.full((1, 2, 5, 5), 0.4), torch.zeros(1, 2, 5, 5), torch.full((5, 5), 0.5)
    patch[..., 2, 2], beneath[0, 0], opacity[1:-1, 1:-1] = 0.7, 0.4, 1
    rim, inside, mark = blended(patch, beneath, opacity)[0].diagonal(dim1=1, dim2=2)[:, :3].T.tolist()
    assert [*rim, *inside, *mark] == pytest.approx([0.35, 0.15, 0.3, 0.3, 0.6, 0.6])


class Findings(Rule):
    """A dot, and brightness."""

    def forward(self, images):
        values = images.flatten(1)
        return torch.stack([self.dots * (values.amax(1) - 0.8), 20 * (values.mean(1) - 0.4)], 1)


@pytest.mark.parametrize("metrics", [[], ["sparseness"]])
def test_a_wrong_multilabel_image_is_explained_for_the_finding_that_is_mistaken(metrics):
    images, _, dots = scenes()
    labels = np.stack([dots.any((1, 2)), images.mean((1, 2, 3)) > 0.4], 1).astype(int)
    labels[[1, 3, 47]] = [1, 1], [0, 0], [0, 0]  # Missed beside a right finding; imagined; imagined.
    options = CHEAP | {"metrics": metrics, "cohort": {"select": "wrong"}, "patches": False}
    run = harness.evaluate(Findings(), images, labels, **options)
    assert run.cohort.set_index("image")["target"].to_dict() == {"1": "1", "3": "0", "47": "1"}
    by_brightness = run.maps.map("model", "gradient", "1")
    assert np.ptp(by_brightness) < 1e-6 < by_brightness.mean()


def test_each_finding_of_a_multilabel_model_is_flipped_on_its_own():
    images, _, dots = scenes()
    labels = np.stack([dots.any((1, 2)), images.mean((1, 2, 3)) > 0.4], 1).astype(int)
    patches = harness.evaluate(Findings(), images, labels, **CHEAP).patches
    assert patches.groupby("class")["suspect"].any().to_dict() == {"0": True, "1": False}


def test_a_run_without_patches_says_that_it_did_not_look():
    run = harness.evaluate(Rule(), *scenes()[:2], patches=False, **CHEAP)
    assert run.patches.empty
    assert "were not looked for" in run.findings["Where the evidence lies"][0]


@pytest.fixture
def suite(tmp_path):
    """The scenes as files, with a mask of each dot, a harmless corner, and a lesion that tells nothing."""
    (images, labels, dots), rows = scenes(), []
    corner, lesion = np.zeros((2, 24, 24), bool)
    corner[:3, :3], lesion[10:13, 10:13] = True, True
    for name, mask in {"corner": corner, "lesion": lesion}.items():
        Image.fromarray(mask).save(tmp_path / f"{name}.png")
    for at, (image, label, dot) in enumerate(zip(images, labels, dots, strict=True)):
        Image.fromarray((255 * image.transpose(1, 2, 0)).astype(np.uint8)).save(tmp_path / f"scan{at}.png")
        Image.fromarray(dot).save(tmp_path / f"dot{at}.png")
        free = [
            "" if (dot & mask).any() else f"{name}.png"
            for name, mask in (("corner", corner), ("lesion", lesion))
        ]
        rows.append((f"scan{at}.png", "ab"[label], f"dot{at}.png" * bool(label), *free))
    table = pd.DataFrame(rows, columns=["image", "label", "Ink", "corner", "mask"])
    table.to_csv(tmp_path / "labels.csv", index=False)
    (tmp_path / "rule.py").write_text(NETWORK)
    torch.save(Rule().state_dict(), tmp_path / "rule.pt")
    return CHEAP | {
        "cohort": {"limit": 48},
        "dataset": {
            "name": "table",
            "root": tmp_path / "labels.csv",
            "size": 24,
            "classes": ["a", "b"],
            "regions": ["Ink", "corner"],
        },
        "models": {"rule": {"arch": f"{tmp_path}/rule.py:rule", "weights": str(tmp_path / "rule.pt")}},
    }


def test_a_suite_reports_regions_and_patches_once_and_anonymously(suite, tmp_path, passes):
    run = harness.run(suite, out=tmp_path / "run")
    ink, corner, lesion = run.regions.set_index("region").loc[["Ink", "corner", "mask"]].to_dict("records")
    assert (ink["images"], ink["changed"], ink["changed_elsewhere"], ink["matters"]) == (8, 1, 0, True)
    assert ink["area"] == pytest.approx(4 / 24**2)
    assert ink["evidence"] == pytest.approx((40 + 20 * 4 / 24**2) / 60, abs=0.01)
    assert (corner["changed"], corner["matters"], lesion["accuracy_without"]) == (0, False, 1)
    assert "better than a guess without the lesion" in run.findings["Marked regions"][-1]
    assert "would not show a slight effect" in run.findings["Marked regions"][-2]
    verdict = (run.folder / "leaderboard.md").read_text(encoding="utf-8")
    assert re.findall(r'Warning: The model leans on the region "(\w+)"', verdict) == ["Ink"]
    assert "ink" not in run.images.rename(columns=str.lower)
    header = "dataset,model,class,cluster,flipped,low,high,flipped_by_chance,suspect\n"
    assert (run.folder / "patches.csv").read_text().startswith(header)

    passes.clear()
    assert str(harness.plan(suite, out=run.folder)).endswith("Nothing is left to do.")
    pd.testing.assert_frame_equal(harness.run(suite, out=run.folder).pasted, run.pasted)
    assert not passes

    assert "data:image" in (run.folder / "report.html").read_text(encoding="utf-8")
    files = write_reports([Run(run.folder)], tmp_path / "shared", anonymous=True)
    texts = {file.name: file.read_text(encoding="utf-8") for file in files}
    assert not any("data:image" in text or "scan1" in text for text in texts.values())
    assert "A small patch decides b" in texts["leaderboard.md"]


def test_an_anonymous_run_has_no_patch_and_no_sheet():
    from reports.anonymous import anonymised

    run = harness.evaluate(Rule(), *scenes(count=24, dotted=1)[:2], **CHEAP)
    view = anonymised(run)
    assert "patches-model" in run.figures
    assert not [name for name in view.figures if "patch" in name]
    assert (len(view.pasted), view.patch_pictures("model", "1"), dict(view.maps.held)) == (0, [], {})


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        (["inc"], 'Did you mean "ink"'),
        (["mask"], "without being listed"),
        (["Ink"], "dot1.png of a region does not"),
    ],
)
def test_a_region_that_cannot_be_read_is_refused(suite, tmp_path, regions, message):
    (tmp_path / "dot1.png").unlink()
    with pytest.raises(harness.Refusal, match=message):
        harness.plan(suite, set={"dataset.regions": regions}, out=tmp_path / "run")


def test_a_region_that_no_test_image_has_is_refused():
    images, labels, dots = scenes()
    with pytest.raises(harness.Refusal, match='no test image has a mask of "ink"'):
        harness.evaluate(Rule(), images, labels, regions={"ink": np.zeros_like(dots)}, **CHEAP)


def test_a_lesion_too_large_to_compare_and_a_run_that_does_not_fall_are_mentioned():
    images, labels, dots = scenes()
    options = CHEAP | {"patches": False, "masks": ~np.roll(dots[[1]], 1, 1).repeat(len(dots), 0)}
    runs = {name: harness.evaluate(Rule(), images, labels, **options) for name in ("here", "there")}
    said = findings(runs["here"], runs)
    assert "no image has room for an equal area" in said["Marked regions"][-1]
    assert said["Subgroups"][0].startswith("Accuracy is not shown to differ from that on there.")


def test_the_same_weights_on_images_without_the_mark_fall(tmp_path):
    images, labels, dots = scenes(dotted=1)
    clean = np.where(dots[:, None], np.float32(0.3), images)
    options = CHEAP | {"patches": False, "cohort": {"select": "all", "limit": 2}}
    runs = [
        harness.evaluate(Rule(), own, labels, regions={"ink": dots}, name=name, **options)
        for name, own in (("inked", images), ("clean", clean))
    ]
    assert [run.regions["changed"].item() for run in runs] == [1, 0]
    other = harness.evaluate(Rule(reads_dots=False), clean, labels, name="other", **options)
    write_reports([*runs, other], tmp_path, ["md"])
    said = [line for line in (tmp_path / "leaderboard.md").read_text().splitlines() if "falls to" in line]
    assert said
    assert all(
        "50% on Images (clean), from 100% on Images (inked)" in line.replace("\\", "") for line in said
    )


@given(st.sampled_from([(9, 14), (6, 7, 5)]), st.floats(0.02, 0.7), st.integers(0, 99))
def test_the_area_elsewhere_is_equal_and_apart(shape, share, seed):
    region = np.random.default_rng(seed).random(shape) < share
    region.flat[0] = True
    other = elsewhere(region, seed)
    if region.mean() > 0.5:
        assert other is None
    else:
        assert (other.sum(), (other & region).sum()) == (region.sum(), 0)


@given(st.sampled_from([(9, 14), (6, 7, 5)]), st.integers(0, 99))
def test_a_fill_keeps_nothing_of_what_it_hides_and_all_of_the_rest(shape, seed):
    stream = torch.Generator().manual_seed(seed)
    image, other = torch.rand(2, 1, 2, *shape, generator=stream)
    hidden = (torch.rand(1, 1, *shape, generator=stream) < 0.6).float()
    filled = filled_from_around(image, hidden)
    assert torch.allclose(filled, filled_from_around(image.lerp(other, hidden), hidden), atol=1e-6)
    assert torch.equal(filled * (1 - hidden), image * (1 - hidden))
    assert torch.allclose(filled_from_around(0.3 + 0.7 * hidden, hidden), torch.tensor(0.3))
