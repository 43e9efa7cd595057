"""What a run shows, in plain sentences. Each claim rests on a corrected test."""

from collections.abc import Iterator

from reports.findings.advice import advice, without_advice
from reports.findings.inherent import accuracy_cost, inherent_against_post_hoc
from reports.findings.limits import limits, metric_harmony, undecided
from reports.findings.models import across_models
from reports.findings.shortcuts import all_clear, warnings
from reports.ranking import standings_of
from reports.run import Run
from reports.wording import models_named

WARNING = "Possible shortcut"

Findings = dict[str, list[str]]
"""Sentences by topic."""


def findings(run: Run) -> Findings:
    standings = standings_of(run)
    topics: dict[str, Iterator[str]] = {
        "This run": limits(run),
        WARNING: warnings(run),
        **{
            f"Model {models_named([key], run.study)}": advice(run, standings, key) for key in run.study.models
        },
        "No recommendation": without_advice(run, standings),
        "Inherent or post-hoc": inherent_against_post_hoc(standings),
        "Cost in accuracy": accuracy_cost(run),
        "Across models": across_models(standings),
        "Too close to call": undecided(standings),
        "Where the evidence lies": all_clear(run),
        "Agreement of the metrics": metric_harmony(run),
    }
    return {topic: said for topic, sentences in topics.items() if (said := list(sentences))}
