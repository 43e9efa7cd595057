from pytest import approx

CELL = ("plain", "gradient", "focus")


def people(**columns):
    fixed = {"split": "test", "group": "", "label": "NV", "in_cohort": True}
    return {"image": [f"image{i}" for i in range(12)]} | fixed | columns


def test_scores_are_given_by_class_and_by_each_column_that_divides_the_images(make_run, amend):
    run = make_run({CELL: [float(i) for i in range(12)]})
    columns = {
        "sex": ["f", "m"] * 5 + ["", ""],
        "age": range(20, 80, 5),
        "note": list("abcdefghijkl"),
        "site": "x",
    }
    run = amend(run, images=people(**columns), scores=run.scores.assign(target=["MEL"] * 3 + ["NV"] * 9))
    rows = run.subgroups.query("metric == 'focus'")
    assert rows[["column", "level", "value", "images"]].values.tolist() == [
        *[["class", "MEL", 1, 3], ["class", "NV", 7, 9], ["sex", "f", 4, 5], ["sex", "m", 5, 5]],
        *[["age", "up to 35", 1.5, 4], ["age", "over 35, up to 55", 5.5, 4], ["age", "over 55", 9.5, 4]],
    ]
    assert rows["low"].notna().tolist() == (rows["groups"] >= 5).tolist()


def test_numbers_may_have_a_decimal_comma(make_run, amend):
    run = amend(make_run({CELL: [0.5] * 12}), images=people(size=[f"{n},5" for n in range(12)]))
    levels = run.subgroups.query("metric == 'focus' and column == 'size'")["level"]
    assert levels.tolist() == ["up to 3.5", "over 3.5, up to 7.5", "over 7.5"]


def test_accuracy_is_given_by_subgroup_too(make_run, amend):
    correct = [True] * 8 + [False] * 4
    predictions = people(model="plain", predicted="NV", correct=correct)
    run = amend(make_run({CELL: 0.5}), images=people(site=["a"] * 6 + ["b"] * 6), predictions=predictions)
    assert run.subgroups.query("metric == 'accuracy' and column == 'site'")["value"].tolist() == approx(
        [1, 1 / 3]
    )
