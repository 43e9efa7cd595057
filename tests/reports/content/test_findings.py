import numpy as np
import pytest

from reports.content.findings import findings


@pytest.fixture
def found(make_run):
    """The findings, each topic's as one text, where a cell's scores lie closely around its level."""

    def find(levels, images=12, **changes):
        generator = np.random.default_rng(0)
        noise = {cell: generator.normal(0, 0.01, images) for cell in levels}
        cells = {
            cell: level if isinstance(level, list) else list(level + noise[cell] - noise[cell].mean())
            for cell, level in levels.items()
        }
        return {topic: " ".join(said) for topic, said in findings(make_run(cells, **changes)).items()}

    return find


def of(metric, model="plain", **levels):
    return {(model, explainer, metric): level for explainer, level in levels.items()}


PLAIN = "Model plain (ID 1)"


def test_the_explainer_that_beats_the_others_and_the_controls_is_recommended(found):
    said = found(of("selectivity", gradient=0.4, gradcam=0.2, random=0.6))
    assert said[PLAIN] == "For faithfulness, use gradcam: it beats every control on Selectivity."
    assert "Too close to call" not in said


def test_randomisation_says_who_is_closest_to_chance_and_calls_nobody_unchanged(found):
    levels = of("randomisation", gradient=2, other=2.001, gradcam=3, random=11)
    said = found(levels, metrics={"randomisation": {"family": "Randomisation", "better": "lower"}})
    assert said[PLAIN] == (
        "Under randomisation, the maps of gradient come closest to chance, with other not clearly behind; "
        "those of gradcam are shown to stay further from it."
    )


def test_equals_are_recommended_together(found):
    said = found(of("focus", gradient=0.7, gradcam=0.701, other=0.6, random=0.5))
    assert "use gradcam or gradient:" in said[PLAIN]
    assert "In 1 of 1 contest" in said["Too close to call"]


@pytest.mark.parametrize(
    "levels",
    [
        of("focus", gradient=0.6, gradcam=0.7, random=0.5, edges=0.7),
        of("focus", gradient=0.5, gradcam=[0.9 + i / 1000 for i in range(8)] + ["zero_map"] * 4, random=0.5),
        of("focus", gradient=0.9, random=0.5) | of("attribution_localisation", gradient=0.1, random=0.5),
    ],
    ids=["a control is as good", "many values are missing", "it loses to a control elsewhere"],
)
def test_no_explainer_is_recommended_when(found, levels):
    said = found(levels)
    assert "use" not in said.get(PLAIN, "")
    assert "For localisation, no explainer can be recommended on plain" in said["No recommendation"]


@pytest.mark.parametrize(
    ("gradient", "gradcam", "reason", "worse"),
    [
        (0.7, 0.7, "it is undecided whether", None),
        (0.2, 0.7, "some are shown to be worse", "gradient on Focus"),
        (0.2, 0.3, "every one is shown to be worse", "every explainer on Focus"),
    ],
)
def test_worse_than_a_control_is_told_from_a_tie(found, gradient, gradcam, reason, worse):
    said = found(of("focus", gradient=gradient, gradcam=gradcam, centre=0.7))
    assert reason in said["No recommendation"]
    assert worse in said["Worse than a control"] if worse else "Worse than a control" not in said


def test_a_class_whose_maps_are_all_zero_is_named_and_so_is_the_explainer_that_it_bars(make_judged):
    cells = of("focus", gradient=[0.5] * 20, gradcam=["zero_map"] * 6 + [0.9] * 14, random=[0.1] * 20)
    said = make_judged(cells, targets=["VASC"] * 5 + ["NV"] * 15).findings
    assert said["Empty maps"][0] == "Every map of gradcam is zero for class VASC on plain (ID 1)."
    assert "gradient is no winner: it is beaten by gradcam" in said[PLAIN][-1]


def test_zero_maps_are_found_where_no_status_tells_of_them(make_run, add_maps):
    run = make_run(of("added_faithfulness", gradient=0.3, gradcam=0.0))
    run = add_maps(run, lambda explainer, _: np.full((8, 8), explainer == "gradient", float))
    assert run.findings["Empty maps"][0].startswith("Every map of gradcam is zero for class NV")


def test_robustness_and_complexity_choose_only_among_faithful_explainers(found):
    blind = of("max_sensitivity", gradient=0.5, gradcam=0.1, other=0.3, random=0.9)
    blind |= of("sparseness", gradient=0.5, gradcam=0.9, other=0.3, random=0.1)
    assert PLAIN not in found(blind)
    advice = found(blind | of("selectivity", gradient=0.2, gradcam=0.6, other=0.2, random=0.6))[PLAIN]
    assert "For robustness, other leads" in advice
    assert "For a concise map, gradient leads" in advice
    assert "gradcam" not in advice


def test_without_controls_a_leader_is_not_recommended(found):
    said = found(of("focus", gradient=0.5, gradcam=0.9))
    assert said[PLAIN] == "For localisation, gradcam leads, but there is no control to check against."
    assert "no controls" in said["This run"]


def test_four_patients_decide_nothing(found):
    said = found(of("focus", gradient=0.1, gradcam=0.9, random=0.5), images=4)
    assert PLAIN not in said
    assert "nothing is tested" in said["This run"]


def test_the_inherent_map_must_beat_every_post_hoc_one(found):
    levels = of("focus", "bcos", gradient=0.5, gradcam=0.6, bcos=0.8)
    levels |= of("selectivity", "bcos", gradient=0.2, gradcam=0.6, bcos=0.4)
    levels |= of("sparseness", "bcos", gradient=0.2, gradcam=0.8, bcos=0.801)
    assert found(levels)["Inherent or post-hoc"] == (
        "The inherent map, bcos, beats every post-hoc explainer on Focus. "
        "A post-hoc explainer beats it on Selectivity. 1 of its 3 contests is undecided."
    )


def test_models_are_compared_by_their_gain_in_selectivity_and_not_by_rrs(found):
    levels = of("selectivity", gradient=0.1, random=0.15) | of(
        "selectivity", "other", gradient=0.5, random=0.9
    )
    said = found(levels | of("rrs", gradient=1) | of("rrs", "other", gradient=9))["Across models"]
    assert "other (ID 2) leads on Selectivity." in said
    assert "Not comparable across models: RRS." in said
    assert "one training run" in said
