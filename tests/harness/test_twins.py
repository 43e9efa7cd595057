"""`planted` and `added_faithfulness` in a run: stored twins, and a metric's own controls."""

import shutil

import pytest

import harness
from adapters.methods.controls import CONTROLS, HELD_OUT
from harness.metrics.planted import twins
from harness.stages import twins as stage
from tests.harness.metrics.test_planted import BACKGROUND, network

PLANTED = {"explainers": ["gradient"], "metrics": ["planted"]}


@pytest.fixture
def trained(monkeypatch, hasty_twins):
    """The lessons of the twins that train. They learn almost nothing, and pass all the same."""
    lessons = []
    monkeypatch.setattr(
        stage, "train_twin", lambda *given: lessons.append(given[2]) or twins.train_twin(*given)
    )
    return lessons


def planned(project, settings):
    return [step.work for step in harness.plan(project.suite, set=settings, out=project.out).steps]


def test_twins_are_planned_stored_and_never_trained_again_even_after_a_kill(finished, trained, monkeypatch):
    weights, train = (finished.out / "models" / "cnn.safetensors").read_bytes(), stage.train_twin
    assert "Train twins of cnn: 2, for one round or more" in planned(finished, PLANTED)

    def killed_at_the_second(*given):
        if trained:
            raise KeyboardInterrupt
        return train(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stage, "train_twin", killed_at_the_second)
        finished.run(PLANTED)
    assert "Train twins of cnn: 1, for one round or more" in planned(finished, PLANTED)
    scores = finished.run(PLANTED).scores
    assert scores["status"].tolist() == ["ok"] * 12
    assert set(scores[scores["explainer"].isin(CONTROLS)]["value"]) == {0.5}
    assert 0.5 not in set(scores.query("explainer == 'gradient'")["value"])
    finished.run(PLANTED | {"explainers": ["gradcam"], "cohort.limit": 6})
    assert [lesson.reads for lesson in trained] == [0, 1]
    assert (finished.out / "models" / "cnn.safetensors").read_bytes() == weights


def test_a_checkpoint_whose_twins_do_not_learn_gets_no_value_and_is_not_tried_again(
    finished, trained, monkeypatch
):
    monkeypatch.setattr(twins, "LEAST_ACCURACY", 0.95)
    weights = shutil.copy(finished.out / "models" / "cnn.safetensors", finished.folder)
    settings = PLANTED | {"models": {"cnn": {"init": False, "weights": weights}}, "cohort.limit": 8}
    for explainer in ("gradient", "gradcam"):
        scores = finished.run(settings | {"explainers": [explainer]}).scores
        assert set(scores["status"]) == {"twins_did_not_learn"}
        assert scores["value"].isna().all()
    assert sorted((lesson.half, lesson.reads) for lesson in trained) == [(0, 0), (1, 0)]


def test_a_live_model_gets_the_same_values_with_and_without_the_stage(trained):
    model, images, labels = network().eval(), BACKGROUND[:4], [0, 1, 2, 0]
    before = {name: value.clone() for name, value in model.state_dict().items()}
    run = harness.evaluate(model, images, labels, **PLANTED, controls=False, cohort={"select": "all"})
    maps = harness.explain("gradient", model, images, targets=labels)
    alone = harness.score("planted", maps, model=model, images=images, targets=labels, explainer="gradient")
    assert len(trained) == 4
    assert sorted(run.scores["value"]) == pytest.approx(sorted(alone["value"]))
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())


def test_added_faithfulness_brings_controls_that_no_other_metric_scores(finished):
    settings = {"explainers": ["gradient", "occlusion"], "metrics": ["added_faithfulness", "sparseness"]}
    run = finished.run(settings | {"controls": False, "metrics.added_faithfulness.explainers": ["occlusion"]})
    assert run.scores.groupby("metric")["explainer"].agg(set).to_dict() == {
        "added_faithfulness": {"occlusion", *HELD_OUT},
        "sparseness": {"gradient", "occlusion"},
    }
    described = {label: (e.kind, e.hides_pixels) for label, e in run.study.explainers.items()}
    assert described == {"gradient": ("post_hoc", False), "occlusion": ("post_hoc", True)} | dict.fromkeys(
        HELD_OUT, ("control", False)
    )
