import re
import shutil
import subprocess
from importlib.resources import files

import pytest

from reports import write_reports
from reports.content.paper.bibliography import works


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
        "epochs = 7",
        "with layer = layer3",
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
    assert "its own form of focus; this run does not record" in methods
    assert "can be compared with published" not in methods


def test_the_methods_say_how_each_model_was_read_and_say_once_what_they_share(make_run, tmp_path):
    read = {"preprocessing": "mean 0.5", "output": "logits", "link": "softmax"}
    read |= {"layers": {"features": "layer4 (7×7)", "middle": "layer2 (28×28)", "pooled": "avgpool"}}
    models = {
        "a": read | {"weights": "a.pt"},
        "b": read | {"weights": "b.pt"},
        "c": {"output": "probabilities", "inapplicable": dict.fromkeys(["x", "y"], "it has no attention")},
    }
    cells = {(model, "gradcam", "focus"): 0.5 for model in models}
    run = make_run(cells, models=models, explainers={"gradcam": {"options": {"layer": "middle"}}})
    write_reports([run], tmp_path, ["md"])
    assert (
        "For a and b, the preprocessing was mean 0.5; the output was logits; the link was softmax; the CAM "
        "layer was layer4 (7×7); the middle layer was layer2 (28×28). For a, the weights were a.pt. For b, "
        "the weights were b.pt. For c, the output was probabilities; x and y did not apply (it has no "
        "attention)."
    ) in (tmp_path / "methods.md").read_text(encoding="utf-8")
