import shutil
import subprocess
from itertools import combinations, count

import pytest

from reports import write_reports

CELL = ("plain", "gradient", "focus")


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_figure_of_the_thesis_is_drawn_and_names_stay_text(make_thesis, tmp_path):
    name = r"_a $\x$ & 50% <b>|=1+1 皮"
    figures = [path for path in write_reports([make_thesis(name)], tmp_path) if path.parent.name == "figures"]
    kinds = "curves-road bars-road curves-randomisation cascade-randomisation-plain agreement-alike seconds"
    expected = [*kinds.split(), "scores", "mean-maps", "gallery-plain", "gallery-other"]
    assert {path.name for path in figures} == {
        stem + suffix for stem in expected for suffix in (".pdf", ".png", ".txt", ".tex")
    }
    if not shutil.which("pdftotext"):
        pytest.skip("they are drawn, but pdftotext is not installed to read them")
    text = subprocess.check_output(["pdftotext", tmp_path / "figures/curves-road.pdf", "-"], encoding="utf-8")
    assert text.count(name.replace("皮", "[U+76AE]")) == 1, "in the legend"
    assert "curves of" not in text
    caption = (tmp_path / "figures/curves-road.txt").read_text(encoding="utf-8")
    assert caption.startswith(f"{name}, model plain (")
    assert "Mean curves of" in caption


def test_only_what_changed_is_drawn_again_and_only_our_own_files_are_removed(make_run, tmp_path, monkeypatch):
    drawings = count(1)

    def save(_, paths):
        number = next(drawings)
        for path in paths:
            path.write_text(f"drawing {number}")

    monkeypatch.setattr("reports.render.drawing.save", save)
    figure, users = tmp_path / "figures/scores.png", tmp_path / "figures/mine.png"
    write_reports([make_run({CELL: 0.5})], tmp_path)
    users.write_text("mine")
    write_reports([make_run({CELL: 0.5})], tmp_path)
    assert figure.read_text() == "drawing 1"
    write_reports([make_run({CELL: 0.6})], tmp_path)
    assert figure.read_text() == "drawing 2"
    write_reports([make_run({CELL: "no_mask"})], tmp_path)
    assert list(figure.parent.glob("[!.]*")) == [users]


def test_long_names_stay_inside_the_figure_and_apart(make_thesis):
    run = make_thesis("Relative representation stability")
    long = {
        label: m.model_copy(update={"title": f"{label} under a very long name"})
        for label, m in run.study.metrics.items()
    }
    run.study = run.study.model_copy(update={"metrics": long})
    for name in ("scores", "gallery-plain"):
        figure = run.figures[name]
        drawn, page = figure.get_tightbbox(), figure.bbox_inches
        assert page.contains(drawn.x0, drawn.y0)
        assert page.contains(drawn.x1, drawn.y1)
        titles = [axes.title.get_window_extent() for axes in figure.axes if axes.get_title()]
        assert not any(a.overlaps(b) for a, b in combinations(titles, 2))
        assert "model" in figure.caption
