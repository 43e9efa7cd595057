import pytest

CELL = ("plain", "gradient", "rrs")


def test_the_notes_describe_the_cohort_and_what_intervals_cover(make_run, markdown):
    dataset = {"classes": ["MEL", "NV", "DF"], "multilabel": True}
    text = markdown(make_run({CELL: 0.5}, dataset=dataset, cohort={"without_label": 7}))
    assert "10 of 50 test images, drawn evenly over classes from the 31 that every model got right" in text
    assert "MEL (4), NV (6)." in text
    assert "no image in the cohort: DF." in text
    assert "no finding to explain: 7 test images" in text
    assert "mean accuracy over labels" in text
    assert "not the randomness of training" in text


@pytest.mark.parametrize(
    ("cohort", "said"),
    [
        ({"eligible": 50}, "10 of 50 test images, drawn evenly over classes, whether or not"),
        ({"eligible": 31}, "drawn evenly over classes from 31 eligible ones, whether or not"),
        ({"eligible": 50, "images": 50}, "The cohort was all 50 test images. Each"),
    ],
)
def test_a_cohort_of_right_and_wrong_images_says_how_it_was_drawn(make_run, markdown, cohort, said):
    assert said in markdown(make_run({CELL: 0.5}, cohort=cohort | {"select": "all"}))


def test_quick_and_screening_runs_say_so_above_table_1_and_others_do_not(make_run, markdown):
    caption = markdown(make_run({CELL: 0.5}, quick=True, suite={"precision": "screening"})).split("|")[0]
    full = markdown(make_run({CELL: 0.5}))
    for word in ("quick", "screening"):
        assert word in caption.lower()
        assert word not in full.lower()


def test_missing_values_are_counted_by_reason_and_place(make_run, markdown):
    cells = {
        CELL: [0.5, "zero_map", "too_dark"],
        ("plain", "gradcam", "rrs"): ["zero_map", "zero_map", float("nan")],
    }
    text = markdown(make_run(cells))
    assert "Missing values: 5 of 6." in text
    assert (
        "3 missing with status zero_map (the map is zero everywhere), in model plain; every explainer" in text
    )
    assert '1 missing with status "too_dark", in model plain; explainer gradient; metric RRS.' in text
    assert "1 missing with status not_finite" in text


def test_a_flood_of_long_errors_is_counted_in_full_and_quoted_in_part(make_run, markdown):
    text = markdown(make_run({CELL: [f"error: image {i} " + "x" * 5000 for i in range(100)]}))
    assert "85 missing for 85 other reasons" in text
    assert len(text.partition("## Glossary")[0]) < 10_000


def test_left_out_noise_samples_are_counted_once_for_explainers_that_share_them(make_run, markdown):
    explainers, losses = ("gradient", "gradcam"), {"image0": 30, "image1": 12}
    left_out = [("plain", e, "rrs", image, n) for e in explainers for image, n in losses.items()]
    text = markdown(make_run({("plain", e, "rrs"): 0.5 for e in explainers}, left_out=left_out))
    assert text.count("Noise samples") == 1
    assert "42 of 2,000, on 2 images (model plain; every explainer; metric RRS)" in text


def test_the_notes_say_how_randomisation_is_scored_and_count_its_constant_maps(make_thesis, amend, markdown):
    lost = {
        "model": "plain",
        "explainer": "gradcam",
        "metric": "randomisation",
        "image": "scan_0",
        "left_out": 3,
    }
    text = markdown(amend(make_thesis(), left_out=[lost]))
    assert "compares signed maps, and its score is that of the top25 curve" in text
    assert "turned constant under randomisation, which are not scored as a pass: 3, on 1 image" in text


def test_inexact_arithmetic_is_stated(make_run, markdown):
    assert "Arithmetic is tf32" in markdown(make_run({CELL: 0.5}, suite={"arithmetic": "tf32"}))
    assert "Arithmetic" not in markdown(make_run({CELL: 0.5}))
