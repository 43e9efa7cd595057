import numpy as np
from pytest import approx

from reports.content.charts import charts_of
from reports.content.pictures import coloured


def named(run):
    return {chart.name: chart for charts in charts_of(run).values() for chart in charts}


def test_a_curve_is_the_mean_over_images_and_random_order_is_drawn_once(make_thesis):
    [panel] = named(make_thesis())["curves-road"].panels
    assert {series.name: series.values.tolist() for series in panel.series} == {
        **{"gradient": [1, 2, 3], "gradcam": [1, 3, 5], "random": [1, 1.5, 2], "random order": [1, 2, 3]}
    }


def test_one_wild_image_does_not_bend_the_curve_of_a_metric_that_takes_the_median(make_run, amend):
    run = make_run({("plain", "gradient", "rrs"): [1, 2, 3]})
    points = run.scores.assign(curve="map", repeat=0, x=0.5, value=[1, 2, 900])
    [panel] = named(amend(run, curves=points))["curves-rrs"].panels
    assert panel.series[0].values.tolist() == [2]


def test_the_band_of_randomisation_spans_its_repeats(make_thesis):
    chart = named(make_thesis())["curves-randomisation"]
    [panel] = chart.panels
    assert (panel.series[0].low.tolist(), panel.series[0].high.tolist()) == ([1, 2, 3], [2, 3, 4])
    assert panel.chance == 0.25
    assert "signed maps" in chart.caption


def test_agreement_is_symmetric_and_skips_missing_values(make_thesis):
    [panel] = named(make_thesis())["agreement-alike"].panels
    assert panel.labels == ["gradient", "gradcam"]
    assert panel.values.ravel() == approx([np.nan, 0.5, 0.5, np.nan], nan_ok=True)


def test_a_cascade_has_a_column_for_each_block(make_thesis):
    [panel] = named(make_thesis("own"))["cascade-randomisation-plain"].panels
    assert (panel.rows, panel.columns) == (["own"], ["image", "trained", "own", "stem"])


def test_a_map_is_blue_against_white_for_nothing_and_red_for():
    blue, white, red = np.asarray(coloured(np.tile([-2.0, 0, 2], (3, 1)), 3).convert("RGB"), int)[0]
    assert (blue.argmax(), white.tolist(), red.argmax()) == (2, [255] * 3, 0)


def test_a_model_with_maps_and_no_scores_has_a_gallery_and_mean_maps(make_thesis, amend):
    run = make_thesis()
    predictions = run.images.assign(model="other", predicted="MEL", correct=False)
    charts = named(amend(run, scores=run.scores.query("model == 'plain'"), predictions=predictions))
    assert charts["gallery-other"].panels[0].rows == ["Truth: NV\nPredicted: MEL, wrong\nExplained: NV"] * 6
    assert charts["mean-maps"].panels[0].rows == ["plain", "other"]
    assert charts["mean-maps"].panels[0].columns[0] == "all classes\nn=8"
