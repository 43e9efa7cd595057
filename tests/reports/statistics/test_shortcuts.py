import numpy as np
import pytest
from pytest import approx

from reports import Run
from reports.maps import Volume

CELLS = {("plain", explainer, "focus"): [0.5] * 16 for explainer in ("gradient", "gradcam", "edges")}


def noise(number):
    return np.random.default_rng(number).random((40, 40))


def tagged(number):
    map_ = noise(number)
    map_[-8:, :8] += 5
    return map_


def test_shares_are_of_positive_attribution_and_every_explainer_counts_alike(make_run, add_maps):
    maps = {name: np.full((40, 40), -1.0) for name in ("gradient", "gradcam", "edges")}
    maps["gradient"][0, 39], maps["gradcam"][20, 20], maps["edges"][39, 39] = 1, 1000, 1
    table = add_maps(make_run(CELLS), lambda name, _: maps[name]).shortcuts.table.query("`class` == ''")
    assert table["share"].tolist() == [0, 0.5, 0, 0, 0.5, 0.5, 0.5]
    assert table["area"].tolist() == approx([0.04] * 4 + [0.16, 1 - 0.75**2, 0.75])


def test_a_corner_that_one_class_uses_is_named_with_that_class(make_run, amend, add_maps, markdown):
    run = make_run(CELLS)
    run = amend(run, scores=run.scores.assign(target=(["MEL"] * 6 + ["NV"] * 10) * 3))
    text = markdown(add_maps(run, lambda _, number: tagged(number) if number < 6 else noise(number)))
    [warning] = (line for line in text.splitlines() if "Possible shortcut" in line)
    assert "in the bottom left corner: 31% for MEL, on 4% of the area" in warning


@pytest.mark.parametrize(
    "draw", [noise, lambda n: tagged(n) if n == 0 else noise(n), lambda n: 50 + tagged(n)]
)
def test_even_evidence_one_odd_image_or_a_faint_excess_raise_no_alarm(make_run, add_maps, markdown, draw):
    text = markdown(add_maps(make_run(CELLS), lambda _, number: draw(number)))
    assert "Possible shortcut" not in text
    assert "No model's evidence is shown to gather" in text


def test_without_maps_there_is_no_all_clear(make_run, markdown):
    assert "is shown to gather" not in markdown(make_run(CELLS))


def test_a_volume_has_a_border_of_six_faces_and_no_corners(make_run):
    run, map_, mask = make_run(CELLS), np.zeros((16, 8, 24)), np.zeros((16, 8, 24), dtype=bool)
    map_[8, 4, 23], map_[8, 4, 12], mask[:4] = 1, 3, True
    ids = run.scores["image"].unique()
    solid = Run.in_memory(
        run.info,
        run.tables,
        maps={("plain", "gradient", image): map_ for image in ids},
        volumes=dict.fromkeys(ids, Volume(map_, mask)),
    )
    table = solid.shortcuts.table.query("`class` == ''").set_index("region")
    assert table["share"].to_dict() == approx({"border": 0.25, "outside_mask": 1})
    assert table["area"].tolist() == approx([1 - 0.75**3, 0.75])
