import numpy as np
from pytest import approx

CELL = ("plain", "gradient", "focus")
VALUES = list(np.random.default_rng(0).random(12))


def test_each_metric_has_its_own_summary_and_counts_what_is_missing(make_run):
    values = [1.0, 2.0, 9.0, "zero_map", float("inf")]
    summary = make_run({CELL: values, ("plain", "gradient", "rrs"): values}).summary
    assert ",".join(summary) == "dataset,model,explainer,metric,value,low,high,images,missing"
    assert summary[["metric", "value", "images", "missing"]].values.tolist() == [
        ["focus", 4, 3, 2],
        ["rrs", 2, 3, 2],
    ]


def test_a_cell_without_values_is_empty_and_not_zero(make_run):
    row = make_run({CELL: "no_mask"}).summary.iloc[0]
    assert row[["value", "low", "high"]].isna().all()
    assert (row["images"], row["missing"]) == (0, 10)


def test_a_cell_depends_on_neither_other_cells_nor_the_order_of_rows(make_run):
    images = [f"i{i}" for i in range(12)]
    alone = make_run({CELL: VALUES}, images=images).summary
    others = {("other", "edges", "rrs"): [0.5] * 14, CELL: VALUES[::-1]}
    crowded = make_run(others, images=[*images[::-1], "a", "i1b"]).summary
    assert crowded.iloc[1].tolist() == approx(alone.iloc[0].tolist())


def test_hits_and_misses_get_an_interval_even_when_all_are_hits(make_run):
    row = make_run({CELL: 1.0}).summary.iloc[0]
    assert (row["low"], row["high"]) == approx((10 / (10 + 2.262**2), 1), abs=1e-3)


def test_intervals_count_patients_and_an_image_without_one_stands_alone(make_run):
    assert np.isnan(make_run({CELL: VALUES}, groups=["a", "b"] * 6).summary["low"][0])
    assert make_run({CELL: VALUES}, groups=[""] * 12).summary["low"][0] < np.mean(VALUES)
