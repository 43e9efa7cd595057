"""A corner tag that gives the class away, from the pixels to the report."""

import pytest

SUITE = {"cohort.limit": 12, "metrics": ["attribution_localisation"]}


@pytest.mark.parametrize("tag", [True, False])
def test_the_report_points_at_a_planted_tag_and_at_nothing_without_one(project, tag):
    run = project.run(SUITE | {"dataset.tag": tag})
    for file in ("leaderboard.md", "leaderboard.tex", "report.html"):
        text = (run.folder / file).read_text(encoding="utf-8")
        assert ("Possible shortcut" in text) == ("gathers in the top left corner" in text) == tag
    mean = run.shortcuts.mean_maps["cnn", ""][""]
    fifth = len(mean) // 5
    assert (mean[:fifth, :fifth].mean() > 2 * mean.mean()) == tag
