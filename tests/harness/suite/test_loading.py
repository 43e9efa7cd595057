import textwrap

import pytest

from harness import Refusal
from harness.study.choosing import selection_of
from harness.study.origins import origins
from harness.suite import load_suite, shipped_suites

BASE = """
name: base
dataset: {name: table, root: images.csv, classes: [no, yes]}
models:
  one: {arch: resnet18, weights: w.pt}
  two: {arch: net.py:build, init: one}
explainers: [gradient, gradcam]
metrics: {selectivity: {patch_size: 4}, sparseness: }
quick:
  dataset: {size: 32}
  models: {two: {epochs: 1}}
  metrics: {selectivity: {patch_size: 16}}
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text), encoding=encoding, newline="")
        return tmp_path / name

    write("base/base.yaml", BASE)
    return write


def test_paths_belong_to_the_file_that_names_them(write, tmp_path):
    suite = load_suite(write("child.yaml", "extends: base/base.yaml\nplugins: [mine.py]"))
    assert suite.dataset.root == tmp_path / "base" / "images.csv"
    assert suite.plugins == (tmp_path / "mine.py",)
    assert suite.models["one"].weights == str(tmp_path / "base" / "w.pt")
    assert (suite.models["two"].arch, suite.models["two"].init) == (
        f"{tmp_path / 'base' / 'net.py'}:build",
        "one",
    )
    assert suite.dataset.classes == ("no", "yes")


def test_mappings_merge_false_drops_and_a_list_replaces(write):
    child = """
        extends: base/base.yaml
        controls: false
        dataset: {size: 64, classes: false}
        models: {two: false}
        explainers: {bcos: {}, gradient: false}
        metrics: [focus]
    """
    for quick in (False, True):
        suite = load_suite(write("child.yaml", child), quick=quick)
        assert (list(suite.models), list(suite.explainers), list(suite.metrics)) == (
            ["one"],
            ["gradcam", "bcos"],
            ["focus"],
        )
        assert (suite.controls, suite.dataset.classes, suite.dataset.size) == (
            False,
            None,
            32 if quick else 64,
        )


def test_set_wins_over_quick_and_data_over_the_root(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = [
        "metrics.selectivity.patch_size=2",
        "training.learning_rate=1e-3",
        "explainers.gradcam.layer=x",
    ]
    suite = load_suite("base/base.yaml", quick=True, settings=settings, data="elsewhere")
    assert suite.metrics["selectivity"].options == {"patch_size": 2}
    assert suite.explainers["gradcam"].options == {"layer": "x"}
    assert suite.training_of("two") == {"epochs": 1, "learning_rate": 0.001}
    assert suite.dataset.root == tmp_path / "elsewhere"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_from_a_windows_editor_reads_the_same(write, encoding):
    assert load_suite(write("base/w.yaml", BASE.replace("\n", "\r\n"), encoding)) == load_suite(
        write("base/u.yaml", BASE)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cohrt: {limit: 3}", 'cohrt: unknown key. Did you mean "cohort"'),
        ("models: {one: {Weigths: x}}", 'models.one.Weigths: unknown key. Did you mean "weights"'),
        ("cohort: {select: corect_by_all}", 'Did you mean "correct_by_all"'),
        ("cohort: {limit: 0}", "cohort.limit: .*1 or more"),
        ("models: {one: {init: scratch}}", "not both"),
        ("explainers: {gradcam: {layr: x}}", 'explainers.gradcam.layr: unknown option. Did you mean "layer"'),
        ("explainers: [gradcan]", 'unknown explainer "gradcan". Did you mean "gradcam"'),
        ("explainers: {x: {metod: gradcam}}", "explainers.x: unknown explainer"),
        ("explainers: {integrated_gradients: {steps: many}}", "steps: .*integer"),
        ("metrics: {selectivity: {patch_size: 224}}", "patch_size: a curve needs several patches"),
        ("metrics: {focus: {models: [on]}}", 'metrics.focus.models: "on" is unknown. Did you mean "one"'),
        ("metrics: {focus: {engin: quantus}}", 'Did you mean "engine"'),
        ("metrics: {focus: {explainer_options: {gradcam: {steps: 3}}}}", "gradcam.steps: unknown option"),
        ("explainers: []", "explainers: this is empty"),
        ("models: {one: {weights: false, init: two}}", "start from each other"),
        ("models: {one: {weights: false, init: imagnet}}", 'Did you mean "imagenet"'),
        ("seed: 1\nseed: 2", 'line 3: .*"seed" is given twice'),
        ("cohort:\n\tlimit: 3", "line 3: not valid YAML"),
        ("seed: !!python/object/apply:print [1]", "not valid YAML"),
        ("seed:\N{NO-BREAK SPACE}1\nname: x", "no-break spaces"),
        ("models: {one: {epochs: 3}}", "models.one.epochs: this model does not train"),
        ("models: {two: {init: false, training: {epochs: 3}}}", "models.two.training: .*does not train"),
        ("seed: !!int many", "not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_suites_name_the_file_the_key_and_the_fix(write, text, message):
    file = write("child.yaml", f"extends: base/base.yaml\n{text}")
    with pytest.raises(Refusal, match=f"child.yaml.*{message}"):
        suite = load_suite(file)
        selection_of(suite, str(file))
        origins(suite, str(file))


@pytest.mark.parametrize("quick", [False, True])
def test_a_model_that_stops_training_may_inherit_training_keys(write, quick):
    write("parent.yaml", "extends: base/base.yaml\nmodels: {two: {patience: 2}}")
    child = write("child.yaml", "extends: parent.yaml\nmodels: {two: {init: false, weights: w.pt}}")
    assert load_suite(child, quick=quick).models["two"].patience is None


@pytest.mark.parametrize("name", shipped_suites())
@pytest.mark.parametrize("quick", [False, True])
def test_shipped_suites_are_valid_from_any_folder(name, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    suite = load_suite(name, quick=quick)
    assert suite == load_suite(f"suites/{name}.yaml", quick=quick)
    assert [metric.label for metric in selection_of(suite, name).metrics] == list(suite.metrics)
    assert {origin.model for origin in origins(suite, name)} == suite.models.keys()


def test_the_shipped_suites_hold_the_papers_twenty_rows():
    suites = [load_suite(name) for name in ("imagenet", "isic", "aptos", "herlev", "vindr")]
    assert [int(model.id) for suite in suites for model in suite.models.values()] == list(range(1, 21))
