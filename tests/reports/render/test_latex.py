import re
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest

from reports import write_reports
from reports.render.latex import file_stem
from reports.render.latex.text import escape

NUMBER = re.compile(r"\d+\.\d+(?:e-?\d+)?")
ARTICLE = r"""\documentclass[twocolumn]{article}\usepackage{booktabs, graphicx}\raggedright
\begin{document}\input{methods}\input{table1}\end{document}"""


@pytest.fixture
def compiled(tmp_path):
    """Compiles the runs' leaderboard, checks that it fits, and returns the text of its pages."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def compile_(*runs, file="leaderboard.tex"):
        write_reports(runs, tmp_path, ["tex"])
        source = tmp_path / file
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", source.name]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stdout[-2000:]
        log = source.with_suffix(".log").read_text(errors="replace")
        assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)
        return pages(source.with_suffix(".pdf"))

    return compile_


def pages(pdf):
    if not shutil.which("pdftotext"):
        pytest.skip("it compiles, but pdftotext is not installed to read it")
    return subprocess.check_output(["pdftotext", "-layout", pdf, "-"], encoding="utf-8").split("\f")


def test_the_papers_twenty_rows_are_one_table_on_one_page(paper_runs, compiled):
    [first] = (page for page in compiled(*paper_runs) if "Table 1:" in page)
    assert all(name in first for name in ("ImageNet", "VinDr-CXR", "Localisation"))
    assert first.count("DN121") == 20


def test_the_table_and_the_methods_drop_into_a_two_column_article(paper_runs, make_named, compiled, tmp_path):
    (tmp_path / "article.tex").write_text(ARTICLE)
    text = "".join(compiled(*paper_runs, file="article.tex"))
    assert text.count("DN121") == 3 * 20, "each model stands in both halves of the table and in the methods"
    assert "Table 2" not in text
    text = "".join(compiled(make_named("a_b & 50% <b>|=1+1"), file="article.tex"))
    assert "b&50%<b>|=1+1" in text.replace(" ", "")


def test_a_wide_table_is_split_for_an_article_before_it_is_much_shrunk(make_study, compiled, tmp_path):
    run = make_study(["plain", "bcos"], ["input_x_gradient", "bcos"], [f"metric {i}" for i in range(12)])
    logged = r"\renewcommand{\resizebox}[3]{\typeout{natural \the\wd0}}\begin{document}"
    (tmp_path / "article.tex").write_text(ARTICLE.replace(r"\begin{document}", logged))
    compiled(run, file="article.tex")
    widths = re.findall(r"natural ([\d.]+)pt", (tmp_path / "article.log").read_text(errors="replace"))
    assert max(map(float, widths), default=0) < 469 * 7 / 6, "7 pt on a text of 469 pt stays above 6 pt"


def test_a_wide_and_long_study_is_split_and_loses_no_number(make_study, compiled, markdown):
    run = make_study(
        ["bcos"], [f"explainer_{i}" for i in range(25)], ["rrs", *(f"metric {i}" for i in range(19))]
    )
    matrices = compiled(run)
    text = "".join(matrices)
    assert "continued" in text
    assert all(matrix.count("Table 2:") == matrix.count("Kind") for matrix in matrices), (
        "a title left its table"
    )
    assert Counter(NUMBER.findall(text)) == Counter(NUMBER.findall(markdown(run)))


def test_any_names_and_long_errors_compile_and_fit(make_named, make_run, compiled):
    generator = np.random.default_rng(0)
    alphabet = [chr(code) for code in [*range(1, 0x250), *range(0x370, 0x400), *range(0x2010, 0x2030)]]
    noise = ["".join(part) for part in np.array_split(generator.permutation(alphabet), 6)]
    errors = ["error: " + text for text in [*noise, "/a/long/path" * 99, "W" * 999, "皮" * 999]]
    names = ["a_b & 50% <b>|=1+1", "[red]x\n\n*y", "\\end{document} ^^M }", "αβ Škoda 皮膚", "W" * 200]
    text = "".join(compiled(*map(make_named, names), make_run({("plain", "gradient", "focus"): errors})))
    for expected in ("b & 50% <b>|=1+1", "[red]x *y", "\\end{document}", "αβ", "[U+76AE]", "/a/long/path"):
        assert expected.replace(" ", "") in text.replace(" ", "")


def test_marks_are_set_as_underline_and_bold(make_run, tmp_path):
    run = make_run({("plain", "gradient", "focus"): -0.25, ("bcos", "gradient", "focus"): 0.75})
    write_reports([run], tmp_path, ["tex"])
    source = (tmp_path / "leaderboard.tex").read_text()
    assert r"\underline{$-$0.250} (G)" in source
    assert r"\textbf{\boldmath 0.750} (G)" in source


def test_accents_are_composed_and_dashes_stay_apart():
    assert escape("Škoda Mu\u0308ller --quick") == r"\v{S}koda M\"{u}ller -{}-quick"


def test_the_verdicts_and_every_mark_are_typeset(make_judged, compiled):
    levels = {"gradient": [0.3] * 20, "occlusion": [0.1] * 20, "gradcam": [0.9] * 12 + ["no_effect"] * 8}
    cells = {("plain", e, "added_faithfulness"): own for e, own in (levels | {"edges": [0.2] * 20}).items()}
    text = "".join(compiled(make_judged(cells, explainers={"occlusion": {"hides_pixels": True}})))
    assert "Verdicts on ISIC" in text
    assert "[U+" not in text
    assert all(mark in text for mark in "†‡§×")


@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_each_models_tables_and_figures_drop_into_an_article(make_judged, compiled, tmp_path, columns):
    odd = "a_b & 50%  #1 皮"
    levels = {"gradient": 0.3, "gradcam": 0.0, "edges": 0.02}
    cells = {
        (model, label, "added_faithfulness"): level + shift + np.linspace(-0.05, 0.05, 20)
        for model, shift in (("plain", 0), (odd, 0.4))
        for label, level in levels.items()
    }
    run = make_judged({cell: [*values] for cell, values in cells.items()})
    files = [path.relative_to(tmp_path) for path in write_reports([run], tmp_path) if path.suffix == ".tex"]
    floats = [file for file in files if file.parent.name]
    assert [file.stem.partition("-")[0] for file in floats] == [*["scores", "verdict"] * 2, "scores"]
    inputs = "".join(rf"\input{{{file.as_posix()}}}\clearpage" for file in floats)
    article = ARTICLE.replace("twocolumn", columns).replace(r"\input{methods}\input{table1}", inputs)
    (tmp_path / "article.tex").write_text(article)
    scores, verdict, other, _, figure, _ = (" ".join(p.split()) for p in compiled(run, file="article.tex"))
    assert "Table 1: Scores of the explainers of model plain" in scores
    assert re.search(r"gradient post-hoc 0\.300 \[0\.28\d, 0\.31\d\].* edges control 0\.0200", scores)
    assert "0.700" in other
    assert "0.700" not in scores + verdict
    assert "b & 50% #1" in other
    assert re.search("Table 2: Verdicts .* model plain.* gradient informative 0.300", verdict)
    assert re.search(r"Figure 1: ISIC, models plain .* Scores with their 95% intervals", figure)


def test_the_tables_of_a_model_that_is_gone_are_removed(make_run, tmp_path):
    for model in ("plain", "bcos"):
        write_reports([make_run({(model, "gradient", "focus"): 0.5})], tmp_path / "out", ["tex"])
    assert [path.name for path in (tmp_path / "out/tables").iterdir()] == ["scores-bcos.tex"]


def test_names_that_differ_only_in_unsafe_characters_get_files_of_their_own():
    stems = [file_stem(name) for name in ("a%b", "a#b", "a_b", "../a", "a" * 200, "a" * 201)]
    assert len(set(stems)) == len(stems)
    assert all(re.fullmatch(r"\w[\w.-]{1,130}", stem) for stem in stems)
