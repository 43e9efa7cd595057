import json

import pytest

from adapters import EXPLAINERS
from harness.metrics import METRICS
from reports import Run
from reports.content.names import glossary


@pytest.mark.parametrize("registry", [EXPLAINERS, METRICS])
def test_every_built_in_has_a_name_of_its_own_and_one_plain_sentence(registry):
    entries = [entry for entry in registry.loaded() if entry.is_builtin]
    assert len({entry.title for entry in entries}) == len(entries) > 30
    for entry in entries:
        assert not set("._") & set(entry.title), entry.name
        assert entry.meaning.endswith(".") and ". " not in entry.meaning, entry.name
        assert "logit" not in entry.meaning, entry.name


def test_a_run_carries_the_registrys_names_and_sentences_into_its_reports(reference):
    meanings = {name: meaning for group in glossary([reference]).values() for name, meaning in group.items()}
    assert meanings["Grad-CAM"] == EXPLAINERS["gradcam"].meaning
    assert meanings["Edge control"] == EXPLAINERS["edges"].meaning
    assert meanings["Max-sensitivity to noise"].endswith("not diagnostic sensitivity. Lower is better.")
    text = (reference.folder / "leaderboard.md").read_text(encoding="utf-8")
    assert [
        label
        for label in (*reference.study.explainers, *reference.study.metrics)
        if "_" in label and label in text
    ] == []


def test_a_run_from_before_the_sentences_goes_by_its_labels_and_not_by_abbreviations(make_run):
    run = make_run({("plain", "gradcam", "max_sensitivity"): 0.5})
    del run.info["metrics"]["max_sensitivity"]["meaning"]
    (run.folder / "run.json").write_text(json.dumps(run.info))
    study = Run(run.folder).study
    assert (study.metric_name("max_sensitivity"), study.explainer_name("gradcam")) == (
        "max_sensitivity",
        "gradcam",
    )


def test_a_title_that_is_another_explainers_label_is_not_used(make_run):
    cells = {("plain", label, "focus"): 0.5 for label in ("lrp", "LRP")}
    study = make_run(cells, explainers={"lrp": {"title": "LRP"}}).study
    assert [study.explainer_name(label) for label in ("lrp", "LRP")] == ["lrp", "LRP"]


def test_the_glossary_names_no_explainer_that_applied_to_no_model(make_run):
    explainers = {
        "gradcam": {"meaning": "A coarse map."},
        "rollout": {"method": "rollout", "tag": "R", "kind": "post_hoc", "meaning": "Attention."},
    }
    models = {"plain": {"inapplicable": {"rollout": "needs attention"}}}
    run = make_run({("plain", "gradcam", "focus"): 0.5}, explainers=explainers, models=models)
    assert glossary([run])["Explainers"] == {"gradcam": "A coarse map."}
