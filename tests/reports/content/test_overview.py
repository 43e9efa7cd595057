import numpy as np
import pytest


def column(table, title):
    return [row[title] for row in table]


def focus(values):
    return {(model, explainer, "focus"): value for (model, explainer), value in values.items()}


def test_the_columns_are_those_of_the_paper(make_study, tables):
    assert " | ".join(tables(make_study(["plain"], ["gradient"]))[0][0]) == (
        "Dataset | ID | Model | Pretraining | (B)ACC ↑ | F1 ↑ | AUC ↑ | Selectivity ↓ | Correl. ↑ | "
        "Sens. ↓ | RRS ↓ | Sparse. ↑ | Complex. ↓ | Focus ↑ | Att. Loc. ↑"
    )


def test_a_cell_holds_the_best_post_hoc_value_by_the_metrics_direction_and_never_a_control(make_run, tables):
    values = {"gradient": 0.2, "gradcam": 0.288, "random": 0.9, "edges": 0.1}
    run = make_run(
        {("plain", e, metric): v for e, v in values.items() for metric in ("focus", "selectivity")}
    )
    [row] = tables(run)[0]
    assert (row["Focus ↑"], row["Selectivity ↓"]) == (
        "<ins>0.288</ins> (gradcam)",
        "<ins>0.200</ins> (gradient)",
    )


def test_the_best_ordinary_value_is_underlined_and_the_best_bcos_value_is_bold(make_run, tables):
    values = {("plain", "gradient"): 0.3, ("plain2", "gradient"): 0.4, ("bcos", "gradient"): 0.6}
    values |= {("bcos", "bcos"): 0.5, ("bcos2", "gradient"): 0.2, ("bcos2", "bcos"): 0.7}
    run = make_run(focus(values), models={"bcos2": {"variant": "converted"}})
    assert column(tables(run)[0], "Focus ↑") == [
        "0.300 (gradient)",
        "<ins>0.400</ins> (gradient)",
        "0.600 (gradient)<br>0.500",
        "0.200 (gradient)<br><strong>0.700</strong>",
    ]


def test_task_scores_are_percentages_and_an_undefined_one_is_a_dash(make_run, tables):
    task = {"plain": (0.767, 0.5, None), "plain2": (0.7, 0.5, 0.924)}
    table = tables(make_run(focus({(model, "gradient"): 0.5 for model in task}), task=task))[0]
    assert column(table, "(B)ACC ↑") == ["<ins>76.7</ins>", "70.0"]
    assert column(table, "F1 ↑") == ["<ins>50.0</ins>"] * 2
    assert column(table, "AUC ↑") == ["–", "<ins>92.4</ins>"]


def test_no_value_is_a_dash_and_zero_is_a_value(make_run, tables):
    values = {("plain", "gradient"): "no_mask", ("plain", "random"): 0.5, ("plain2", "gradient"): 0.0}
    values |= {("bcos", "gradient"): 0.5, ("bcos", "bcos"): "error: x"}
    values |= {("bcos2", "gradient"): "zero_map", ("bcos2", "bcos"): 0.25}
    expected = ["–", "<ins>0</ins> (gradient)", "<strong>0.500</strong> (gradient)<br>–", "–<br>0.250"]
    assert column(tables(make_run(focus(values)))[0], "Focus ↑") == expected


@pytest.mark.parametrize(("missing", "cell"), [(1, "<ins>0.900</ins> (gradcam)"), (2, "0.500 (gradient‡)")])
def test_an_explainer_cannot_win_on_the_easy_remainder(make_run, tables, missing, cell):
    patchy = ["zero_map"] * missing + [0.9] * (10 - missing)
    run = make_run(focus({("plain", "gradient"): 0.5, ("plain", "gradcam"): patchy}))
    assert column(tables(run)[0], "Focus ↑") == [cell]


def test_a_model_with_only_patchy_values_shows_one_flagged_and_does_not_win(make_run, tables):
    values = {("plain", "gradient"): [0.8] * 5 + ["zero_map"] * 5, ("plain2", "gradient"): 0.5}
    values["plain", "gradcam"] = [0.9] + ["zero_map"] * 9
    assert column(tables(make_run(focus(values)))[0], "Focus ↑") == [
        "0.800† (gradient)",
        "<ins>0.500</ins> (gradient)",
    ]


def test_images_that_nobody_can_score_count_against_nobody(make_run, tables):
    run = make_run(focus({("plain", "gradient"): [0.5] * 3 + ["no_mask"] * 7}))
    assert column(tables(run)[0], "Focus ↑") == ["<ins>0.500</ins> (gradient)"]


def test_explainers_and_metrics_that_share_a_short_name_show_their_labels(make_run, tables):
    cells = {("plain", "gradient", "focus"): 0.6, ("plain", "smooth", "focus"): 0.5}
    cells |= {("plain", "gradient", "wide"): 0.1, ("plain", "smooth", "wide"): 0.2}
    changes = {"explainers": {"smooth": {"method": "gradient", "tag": "G"}}}
    [row] = tables(make_run(cells, metrics={"wide": {"method": "focus", "title": "Focus"}}, **changes))[0]
    assert (row["Focus ↑"], row["wide ↑"]) == ("<ins>0.600</ins> (gradient)", "<ins>0.200</ins> (smooth)")


def test_each_run_is_a_block_with_its_own_winners_and_metrics(make_run, tables):
    first = make_run({("plain", "gradient", "selectivity"): 0.25, ("plain", "gradient", "focus"): 0.5})
    metrics = ("focus", "faithfulness_correlation")
    second = make_run({("plain", "gradient", metric): 0.75 for metric in metrics}, "Herlev")
    table = tables(first, second)[0]
    assert list(table[0])[7:] == ["Selectivity ↓", "Correl. ↑", "Focus ↑"]
    assert column(table, "Dataset") == ["ISIC", "Herlev"]
    assert column(table, "Selectivity ↓") == ["<ins>0.250</ins> (gradient)", "–"]
    assert column(table, "Focus ↑") == ["<ins>0.500</ins> (gradient)", "<ins>0.750</ins> (gradient)"]


def test_different_metrics_under_one_label_never_share_a_column(make_run, tables):
    cells = {("plain", "gradient", "mine"): 0.5}
    other = make_run(cells, "Herlev", metrics={"mine": {"method": "road", "title": "ROAD"}})
    table = tables(make_run(cells), other)[0]
    assert (column(table, "mine ↑")[1], column(table, "ROAD ↑")[0]) == ("–", "–")


def test_runs_of_one_data_set_and_suite_are_told_apart(make_run, tables):
    first, second = (make_run(focus({("plain", "gradient"): 0.5})) for _ in range(2))
    assert column(tables(first, second)[0], "Dataset") == ["ISIC (run1)", "ISIC (run2)"]
    assert column(tables(first, first)[0], "Dataset") == ["ISIC (1)", "ISIC (2)"]


@pytest.mark.parametrize("seed", range(3))
def test_random_scores_give_each_model_its_largest_post_hoc_mean(make_run, tables, seed):
    explainers = ["gradient", "gradcam", "integrated_gradients", "random"]
    scores = np.random.default_rng(seed).uniform(0.1, 0.9, (3, 4, 6))
    cells = {(f"m{m}", e): list(scores[m, i]) for m in range(3) for i, e in enumerate(explainers)}
    means = scores.mean(axis=2)[:, :3]
    for cell, row in zip(column(tables(make_run(focus(cells)))[0], "Focus ↑"), means, strict=True):
        assert f"{row.max():.3f}" in cell
        assert cell.endswith(["(gradient)", "(gradcam)", "(integrated_gradients)"][row.argmax()])
        assert ("<ins>" in cell) == (row.max() == means.max())


NOISE = np.random.default_rng(0).normal(0, 0.01, (4, 12))


@pytest.mark.parametrize(
    ("rival", "control", "cell"),
    [
        (0.5, 0.5, " (gradient)"),
        (0.8, 0.5, " (gradient≈)"),
        (0.5, 0.8, "° (gradient)"),
        (0.5, 0.9, "✗ (gradient)"),
    ],
)
def test_a_winner_is_marked_unless_it_beats_the_runner_up_and_every_control(
    make_run, tables, rival, control, cell
):
    levels = {"gradient": 0.802, "gradcam": rival, "random": 0.1, "edges": control}
    values = {
        e: list(level + noise - noise.mean()) for (e, level), noise in zip(levels.items(), NOISE, strict=True)
    }
    run = make_run({("plain", e, metric): v for e, v in values.items() for metric in ("focus", "sparseness")})
    [row] = tables(run, tested=True)[0]
    assert row["Focus ↑"] == f"<ins>0.802</ins>{cell}"
    assert "°" not in row["Sparse. ↑"]


@pytest.mark.parametrize(("other", "mark"), [(0.5, ""), (0.799, "≈")])
def test_the_best_model_is_marked_unless_it_is_separated_from_the_next(make_run, tables, other, mark):
    first, second = NOISE[:2] - NOISE[:2].mean(1, keepdims=True)
    run = make_run(
        focus({("plain", "gradient"): list(0.8 + first), ("next", "gradient"): list(other + second)})
    )
    assert column(tables(run, tested=True)[0], "Focus ↑")[0] == f"<ins>0.800</ins>{mark} (gradient)"


@pytest.mark.parametrize(
    ("patchy", "cell", "detail"),
    [
        (0.9, "0.500 (gradient‡)", "0.500‡"),
        (0.501, "<ins>0.500</ins> (gradient≈)", "<strong>0.500</strong>≈"),
        (0.1, "<ins>0.500</ins> (gradient)", "<strong>0.500</strong>"),
    ],
)
def test_a_winner_is_not_clear_of_an_explainer_that_is_barred_for_missing_values(
    make_run, tables, patchy, cell, detail
):
    own, other = NOISE[0] - NOISE[0].mean(), NOISE[1, :8] - NOISE[1, :8].mean()
    values = {
        ("plain", "gradient"): [*(0.5 + own)],
        ("plain", "gradcam"): [*(patchy + other), *["zero_map"] * 4],
    }
    overview, details, *_ = tables(make_run(focus(values)), tested=True)
    assert (overview[0]["Focus ↑"], details[0]["Focus ↑"].split("<br>")[0]) == (cell, detail)


def test_an_explainer_that_stopped_early_is_not_taken_for_one_that_failed(make_run, tables):
    values = {("plain", "gradient"): [0.5] * 30, ("plain", "gradcam"): [0.9] * 10}
    overview, details, *_ = tables(make_run(focus(values)), tested=True)
    assert overview[0]["Focus ↑"] == "<ins>0.900</ins> (gradcam)"
    assert "(n=10)" in details[1]["Focus ↑"]


def test_agreement_has_no_column(make_thesis, tables):
    assert list(tables(make_thesis())[0][0])[7:] == ["ROAD ↑", "randomisation ↓"]
