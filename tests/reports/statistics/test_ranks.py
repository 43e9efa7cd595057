from pytest import approx
from scipy import stats

from reports.statistics.ranks import mean_ranks, metric_agreement

VALUES = {"focus": [4, 3, 2, 1], "attribution_localisation": [3, 4, 1, 2], "selectivity": [4, 2, 3, 1]}


def test_ranks_follow_each_metrics_direction_and_leave_controls_out(make_run):
    cells = {("plain", f"e{i}", m): float(v) for m, values in VALUES.items() for i, v in enumerate(values)}
    ranks = make_run(cells | {("plain", "random", "focus"): 9.0}).ranks
    assert mean_ranks(ranks).to_dict("list") == {
        "Localisation": [1.5, 1.5, 3.5, 3.5],
        "Faithfulness": [4, 2, 3, 1],
    }
    expected = -stats.spearmanr(VALUES["focus"], VALUES["selectivity"]).statistic
    assert metric_agreement(ranks).loc["focus", "selectivity"] == approx(expected)
