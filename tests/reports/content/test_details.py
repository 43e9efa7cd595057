def test_a_models_table_has_every_explainer_then_the_controls_and_chance(make_run, tables):
    values = {
        "random": 0.9,
        "gradient": 0.25,
        "bcos": 0.75,
        "gradcam": [0.8] * 3 + ["zero_map"] * 7,
        "own": "error: x",
    }
    table = tables(make_run({("bcos", explainer, "focus"): value for explainer, value in values.items()}))[1]
    assert [tuple(row.values()) for row in table] == [
        ("gradient", "post-hoc", "0.250<br>[0.250, 0.250]"),
        ("gradcam", "post-hoc", "0.800† (n=3)"),
        ("own", "post-hoc", "–"),
        ("bcos", "inherent", "<strong>0.750</strong><br>[0.750, 0.750]"),
        ("random", "control", "0.900<br>[0.900, 0.900]"),
        ("Chance level", "", "0.500"),
    ]


def test_a_models_table_leaves_out_what_does_not_apply_to_it(make_run, tables):
    cells = {("plain", "gradient", "sparseness"): [0.5], ("bcos", "bcos", "focus"): [0.5]}
    plain = tables(make_run(cells))[1]
    assert plain == [{"Explainer": "gradient", "Kind": "post-hoc", "Sparse. ↑": "<strong>0.500</strong>"}]
