import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.stages.cohort import select_cohort
from harness.stages.prediction import Predictions
from harness.suite.schema import CohortSpec
from model_zoo import Card

ONE_HOT = np.eye(3, dtype=bool)


def select(labels, *logits, multilabel=False, seed=0, groups=(), **spec):
    link = "sigmoid" if multilabel else "softmax"
    card = Card(
        variant="ordinary", mean=(0,), std=(1,), link=link, classes=("a", "b", "c"), multilabel=multilabel
    )
    outputs = {
        f"m{i}": Predictions(card, torch.tensor(np.array(values, dtype=float)), np.arange(len(labels)))
        for i, values in enumerate(logits)
    }
    return select_cohort(
        CohortSpec(**spec), [f"i{n}" for n in range(len(labels))], labels, outputs, seed, groups
    )


def test_only_images_that_every_model_gets_right():
    cohort = select(ONE_HOT[[0, 1, 2, 0]], ONE_HOT[[0, 1, 2, 1]], ONE_HOT[[0, 2, 2, 0]])
    assert cohort.positions.tolist() == [0, 2]


def test_a_short_classs_share_goes_to_the_others():
    labels = ONE_HOT[[0] * 20 + [1] * 20 + [2]]
    assert np.bincount(select(labels, labels, limit=9).labels).tolist() == [4, 4, 1]


@given(st.lists(st.integers(0, 2), min_size=1, max_size=30), st.integers(1, 30), st.integers(0, 9))
def test_a_larger_limit_only_adds_images(classes, limit, seed):
    labels = ONE_HOT[classes]
    small, large = (select(labels, labels, limit=n, seed=seed).positions for n in (limit, limit + 3))
    assert len(small) == min(limit, len(classes))
    assert set(small) <= set(large)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=90), st.sampled_from([20, 100, 256]))
def test_a_growing_cohort_takes_whole_patients_at_doubling_looks(images_of_patients, ceiling):
    groups = np.repeat(np.arange(len(images_of_patients)), images_of_patients)
    labels = ONE_HOT[groups % 3]
    steps = select(labels, labels, limit="auto", ceiling=ceiling, groups=list(map(str, groups))).steps()
    for step, aim in zip(steps, (32, 64, 128, 256), strict=False):
        assert len(step.order) == np.isin(groups, groups[step.order]).sum()
        assert 0 <= len(step.order) - min(aim, ceiling, len(groups)) < 9
    assert len(steps[-1].order) >= min(ceiling, len(groups))


def test_most_confident_ranks_by_the_weakest_model():
    labels = ONE_HOT[[0, 0, 0]]
    cohort = select(
        labels, labels * [[9], [2], [1]], labels * [[1], [2], [9]], select="most_confident", limit=1
    )
    assert cohort.positions.tolist() == [1]


def test_each_model_explains_its_own_prediction():
    cohort = select(ONE_HOT[[0]], ONE_HOT[[1]], ONE_HOT[[2]], select="all", target="predicted")
    assert cohort.targets == {"m0": {0: 1}, "m1": {0: 2}}


def test_multilabel_needs_every_label_right_and_explains_the_first():
    labels = np.array([[0, 1, 1], [0, 0, 0], [1, 0, 1]], dtype=bool)
    cohort = select(labels, [[-1, 1, 1], [-1, -1, -1], [1, -1, -1]], multilabel=True)
    assert (cohort.positions.tolist(), cohort.targets["m0"][0], cohort.without_label) == ([0], 1, 1)


def test_an_empty_cohort_says_who_gets_how_many_right():
    with pytest.raises(ValueError, match=r"of 3: m0 2, m1 1.*select: all"):
        select(ONE_HOT, ONE_HOT[[0, 1, 0]], ONE_HOT[[2, 2, 2]])


def test_wrong_takes_what_any_model_gets_wrong():
    cohort = select(ONE_HOT[[0, 1, 2, 0]], ONE_HOT[[0, 1, 2, 1]], ONE_HOT[[0, 2, 2, 0]], select="wrong")
    assert cohort.positions.tolist() == [1, 3]
    with pytest.raises(ValueError, match="no model gets a test image wrong"):
        select(ONE_HOT, ONE_HOT, select="wrong")


def test_a_named_finding_is_explained_beside_an_earlier_one_and_alone_decides_what_is_right():
    labels = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0]], dtype=bool)
    logits = [[-1, 1, -1], [1, -1, -1], [-1, -1, 1], [-1, 1, -1]]
    right, wrong = (
        select(labels, logits, multilabel=True, target="b", select=way) for way in ("correct_by_all", "wrong")
    )
    assert (right.positions.tolist(), right.targets["m0"][0]) == ([0], 1)
    assert wrong.positions.tolist() == [2, 3]


def test_named_images_are_explained_for_a_named_class_and_right_or_wrong_is_a_subgroup(finished):
    settings = {"metrics": ["sparseness"], "explainers": ["gradient"], "training.epochs": 1}
    tested = finished.run(settings | {"cohort.select": "all"}).predictions
    ids = [*tested[tested["correct"]]["image"][:3], *tested[~tested["correct"]]["image"][:2]]
    run = finished.run(settings | {"cohort.images": ids, "cohort.target": "rings", "cohort.limit": 5})
    assert (set(run.scores["image"]), set(run.scores["target"])) == (set(ids), {"rings"})
    rows = run.subgroups.query("column == 'prediction' and explainer == 'gradient'").set_index("level")
    own = run.scores.query("explainer == 'gradient'").set_index("image")["value"]
    assert rows["value"].to_dict() == pytest.approx(
        {"right": own[ids[:3]].mean(), "wrong": own[ids[3:]].mean()}
    )

    trained = run.images.query("split == 'train'")["image"].iloc[0]
    assert "is in the train split" in finished.refusal({"cohort.images": [trained]})
    assert 'cohort.images: "phantom" is unknown' in finished.refusal({"cohort.images": ["phantom"]})
    assert 'Did you mean "rings"' in finished.refusal({"cohort.target": "ring"})
