import re
import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from reports import write_reports
from reports.content.charts import captioned, charts_of
from reports.content.paper.bibliography import works
from reports.content.paper.gallery import galleries
from reports.content.paper.methods import methods as methods_of

CELL = ("plain", "gradient", "focus")


def test_the_methods_give_the_settings_and_the_bibliography_just_what_was_used(make_run, tmp_path):
    run = make_run(
        {("bcos", explainer, "focus"): 0.5 for explainer in ("gradcam", "own")},
        dataset={"name": "herlev"},
        models={"bcos": {"arch": "bcos_resnet18", "training": {"epochs": 7}}},
        explainers={
            "gradcam": {"reference": "Selvaraju et al. 2017", "options": {"layer": "layer3"}},
            "own": {"reference": "Doe & Roe 2031"},
        },
        suite={"seed": 41, "precision": "screening"},
    )
    write_reports([run], tmp_path, ["tex"])
    methods = " ".join((tmp_path / "methods.tex").read_text().split())
    for setting in (
        "at most 7 epochs",
        "(layer = layer3)",
        "samples = 200",
        "seed was 41",
        "screening",
        r"Doe \& Roe",
    ):
        assert setting in methods
    keys = set(re.findall(r"@\w+\{(.+),", (tmp_path / "references.bib").read_text()))
    assert keys == set(",".join(re.findall(r"\\cite\{(.*?)\}", methods)).split(","))
    assert keys == {"jantzen2005", "he2016", "boehle2022", "boehle2024", "selvaraju2017", "holm1979"}


def test_every_built_in_reference_is_in_the_library():
    from adapters import EXPLAINERS
    from harness.metrics import METRICS

    entries = [registry[name] for registry in (EXPLAINERS, METRICS) for name in registry.names()]
    references = {entry.reference for entry in entries if entry.is_builtin} - {""}
    assert len(references) > 30
    assert [reference for reference in references if not works(reference)] == []


@pytest.mark.skipif(not shutil.which("bibtex"), reason="bibtex is not installed")
def test_bibtex_reads_the_whole_library_without_a_warning(tmp_path):
    library = files("reports.content.paper").joinpath("library.bib").read_text(encoding="utf-8")
    (tmp_path / "all.bib").write_text(library, encoding="utf-8")
    (tmp_path / "all.aux").write_text("\\citation{*}\n\\bibstyle{plain}\n\\bibdata{all}\n")
    assert "Warning" not in subprocess.check_output(["bibtex", "all"], cwd=tmp_path, text=True)
    assert (tmp_path / "all.bbl").read_text().count("\\bibitem") == library.count("\n@")


def test_a_run_that_does_not_record_how_values_relate_to_quantus_claims_nothing(make_run, tmp_path):
    run = make_run({("cnn", "gradcam", "focus"): 0.5}, metrics={"focus": {"quantus": True}})
    write_reports([run], tmp_path, ["tex"])
    methods = " ".join((tmp_path / "methods.tex").read_text().split())
    assert "its own form of Focus; this run does not record" in methods
    assert "can be compared with published" not in methods


def test_the_methods_say_how_each_model_was_read_and_say_once_what_they_share(make_run, tmp_path):
    read = {"preprocessing": "mean 0.5", "output": "logits", "link": "softmax"}
    read |= {"layers": {"features": "layer4 (7×7)", "middle": "layer2 (28×28)", "pooled": "avgpool"}}
    models = {
        "a": read | {"weights": "a.pt"},
        "b": read | {"weights": "b.pt"},
        "c": {"output": "probabilities", "inapplicable": dict.fromkeys(["x", "y"], "it has no attention")},
    }
    cells = {(model, "gradcam", "focus"): 0.5 for model in models} | {("a", "x", "focus"): 0.5}
    run = make_run(cells, models=models, explainers={"gradcam": {"options": {"layer": "middle"}}})
    text = methods_of(run).as_text()
    for sentence in (
        "The model a had the architecture DN121 and was used with its given weights (a.pt).",
        "The input of a and b was prepared as follows: mean 0.5.",
        "The output of a and b was read as logits, and probabilities were taken by a softmax.",
        "The output of c was read as probabilities.",
        "On a and b, gradcam read the middle layer, named layer2 (28×28).",
        "We did not run x on b and c.",
    ):
        assert text.count(sentence) == 1
    assert "layer4" not in text, "no explainer read it"


def test_a_users_own_data_and_model_are_named_in_a_whole_sentence(make_run):
    run = make_run({("m", "gradient", "focus"): 0.5}, "Images", models={"m": {"title": "ens"}})
    data, model, *_ = methods_of(run).as_text().split("\n\n")
    assert data.startswith("We used our own data set, with images of 64×64 pixels. The task was to assign")
    assert model.startswith("The model m had the architecture ens and was used with its given weights.")


def test_the_methods_name_and_cite_nothing_that_did_not_run(make_run):
    skipped = {"method": "lrp", "tag": "LRP", "kind": "post_hoc", "reference": "Bach et al. 2015"}
    run = make_run(
        {CELL: [0.1, 0.2, 0.4, 0.3, 0.9], ("plain", "gradient", "rrs"): "needs_classes"},
        explainers={"lrp": skipped, "edges": {"method": "edges", "tag": "edges", "kind": "control"}},
        models={"plain": {"inapplicable": {"lrp": "needs a plain ReLU network"}}},
        metrics={"rrs": {"reference": "Agarwal et al. 2022"}},
    )
    prose = methods_of(run)
    assert "The explainer was gradient." in prose.as_text()
    assert "jackknife" in prose.as_text()
    unused = "lrp Bach Agarwal control edges median Woodruff Holm t.test patch erdict Adam Quantus robustness"
    assert re.findall("|".join(unused.split()), prose.as_text()) == []
    assert prose.cited == []


def test_the_methods_give_the_classes_and_splits_and_stack_no_brackets(make_run, amend):
    model = {"arch": "resnet18", "title": "RN18", "training": {"epochs": 1}}
    run = make_run({CELL: 0.5}, models={"plain": model}, metrics={"focus": {"reference": "Yeh et al. 2019"}})
    images = run.images.loc[[0] * 6].assign(image=[*"abcdef"], split=["train"] * 3 + ["val", "test", "test"])
    text = methods_of(amend(run, images=images)).as_text()
    assert "2 classes (MEL and NV). There were 3 training, 1 validation and 2 test images." in text
    assert "architecture resnet18 (He et al. 2016), called RN18 in the tables, and was trained" in text
    assert "Focus (Yeh et al. 2019; samples = 200)." in text


@pytest.mark.parametrize(("values", "are_hits"), [([0, 1] * 5, True), ([0.2, 1] * 5, False)])
def test_the_methods_name_only_the_kind_of_interval_that_a_score_had(make_run, values, are_hits):
    text = methods_of(make_run({CELL: values})).as_text()
    assert ("0 or 1, the interval was Wilson's" in text, "leave-one-out" in text) == (are_hits, not are_hits)


def test_a_training_is_told_in_words(make_run):
    recipe = {"epochs": 30, "batch_size": 8, "learning_rate": 1e-4, "patience": 5, "schedule": "cosine"}
    recipe |= {"augment": False, "class_weights": True, "weight_decay": 0.0}
    model = {"training": recipe, "pretraining": "ImageNet"}
    text = methods_of(make_run({CELL: 0.5}, models={"plain": model})).as_text()
    assert (
        "was trained from ImageNet weights (Deng et al. 2009). We trained plain for at most 30 epochs "
        "in batches of 8 at a learning rate of 0.0001. Training of plain used Adam, a cosine schedule with "
        "warm-up and a loss that weighs all classes alike. For plain, we kept the epoch with the best "
        "validation macro F1 score, and stopped after 5 epochs without a better one."
    ) in text


@pytest.mark.parametrize(
    ("task", "size", "said", "unsaid"),
    [
        (
            "regression",
            [8, 16, 12],
            ["volumes of 8×16×12 voxels", "the value that the model predicts"],
            "logit.",
        ),
        ("segmentation", [24, 48], ["images of 24×48 pixels", "region of its mask (Vinogradova"], "voxel"),
    ],
)
def test_the_methods_follow_the_task_and_the_shape(make_run, task, size, said, unsaid):
    run = make_run({CELL: 0.5})
    dataset = run.study.dataset.model_copy(update={"task": task, "size": size})
    cohort = run.study.cohort.model_copy(update={"region": "mask"})
    _ = run.task_summary  # Of the classification that the tables hold.
    run.study = run.study.model_copy(update={"dataset": dataset, "cohort": cohort})
    text = methods_of(run).as_text()
    assert all(words in text for words in said)
    assert unsaid not in text
    assert "to one of 2 classes" not in text


def test_figures_keep_a_wide_images_shape_and_an_unnamed_data_set_is_not_named(make_run, add_maps):
    run = make_run({CELL: 0.5}, "Images", dataset={"size": [20, 60]})
    run = add_maps(run, lambda _, number: np.random.default_rng(number).random((20, 60)), masks=False)
    for file in run.folder.glob("maps/thumbnails/*"):
        Image.new("RGB", (60, 20)).save(file)
    charts = {chart.name: chart for chart in captioned(charts_of(run), "Images", run)}
    for name in ("gallery-plain", "mean-maps"):
        [grid] = charts[name].panels
        assert all(
            tile.width / tile.height == pytest.approx(3, abs=0.1) for row in grid.tiles for tile in row
        )
        assert grid.bar
        assert charts[name].caption.startswith("Model plain")
    assert "outline" not in charts["gallery-plain"].caption


def test_many_explainers_are_shared_evenly_among_galleries(make_run, add_maps):
    names = [f"e{number}" for number in range(9)]
    run = add_maps(make_run({("plain", name, "focus"): 0.5 for name in names}), lambda *_: np.eye(40))
    assert {chart.name: chart.panels[0].columns for chart in galleries(run)} == {
        "gallery-plain": ["Image", *names[:5]],
        "gallery-2-plain": ["Image", *names[5:]],
    }


def test_an_explainer_that_stopped_early_leaves_no_hole_in_the_gallery(make_run, add_maps, amend):
    run = make_run({("plain", label, "focus"): 0.5 for label in ("gradient", "gradcam")})
    scores = run.scores.query("explainer == 'gradient' or image >= 'image4'")
    [chart] = galleries(add_maps(amend(run, scores=scores), lambda *_: np.eye(40)))
    assert [[tile is not None for tile in row] for row in chart.panels[0].tiles] == [[True] * 3] * 6


def test_table_1s_caption_names_no_explainer_that_applied_to_no_model(make_run, tmp_path):
    skipped = {
        "rollout": {"method": "rollout", "title": "Rollout", "tag": "Roll", "kind": "post_hoc"},
        "bcos": {"method": "bcos", "tag": "B-cos", "kind": "inherent"},
    }
    models = {"plain": {"inapplicable": dict.fromkeys(skipped, "needs another network")}}
    write_reports([make_run({CELL: 0.5}, explainers=skipped, models=models)], tmp_path, ["tex"])
    assert re.findall("G: gradient|Roll|inherent", (tmp_path / "table1.tex").read_text()) == ["G: gradient"]
