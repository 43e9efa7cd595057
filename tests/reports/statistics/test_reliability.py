import numpy as np
from pytest import approx
from scipy import stats

TOPIC = "Which metrics to believe"


def scored(metric, levels, noise, seed=0):
    generator = np.random.default_rng(seed)
    return {("plain", f"e{n}", metric): generator.normal(level, noise, 40) for n, level in enumerate(levels)}


def test_an_order_that_repeats_on_two_halves_is_told_from_one_of_noise(make_judged):
    run = make_judged(scored("steady", range(8), 0.1) | scored("noisy", [0] * 8, 1))
    steady, noisy = run.reliability["halves"]
    assert (steady, noisy) == (approx(1), approx(0, abs=0.5))
    assert "holds on two halves of the images for steady (1.00)" in run.findings[TOPIC][0]
    assert "changes from half to half for noisy" in run.findings[TOPIC][1]


def test_a_patients_images_stay_in_one_half(make_judged):
    repeated = {cell: values[:10].repeat(4) for cell, values in scored("noisy", [0] * 8, 1).items()}
    assert make_judged(repeated, groups=np.arange(40) // 4).reliability["halves"].item() < 0.5
    assert make_judged(repeated, groups=np.arange(40) // 5).reliability["halves"].isna().all()


def test_agreement_with_planted_follows_each_metrics_direction(make_judged):
    truth, levels = [0.6, 0.7, 0.8, 0.9], [1, 3, 2, 4]
    run = make_judged(
        scored("planted", truth, 0) | scored("focus", levels, 0) | scored("selectivity", levels, 0)
    )
    expected = stats.spearmanr(truth, levels).statistic
    assert run.reliability["planted"].tolist() == approx([np.nan, expected, -expected], nan_ok=True)
    said = " ".join(run.findings[TOPIC])
    assert "bears out the order of Focus (0.80)" in said
    assert "do not bear out the order of Selectivity (-0.80)" in said


def test_a_metric_on_which_all_maps_score_alike_is_named_also_within_one_class(make_judged):
    cells = scored("flat", [1] * 3, 0.001) | scored("selectivity", [0.5] * 3, 0.1)
    cells |= scored("focus", [0.5] * 3, 0.1)
    for label in ("e0", "e1", "e2"):
        cells["plain", label, "selectivity"][:20] = 1
    run = make_judged(cells, targets=["ring"] * 20 + ["disc"] * 20)
    assert [sentence for sentence in run.findings[TOPIC] if "alike" in sentence] == [
        "On flat, all maps of plain (ID 1) score alike, so it cannot tell them apart there.",
        "On Selectivity, all maps of plain (ID 1) score alike for class ring, "
        "so it cannot tell them apart there.",
    ]
