import sys

import pytest

from harness.cli import main
from harness.stages.scoring import Scoring
from model_zoo.training.loop import Training


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    """They take longer than a tiny run, and the tests of `reports` draw them."""
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives the exit status, standard output and standard error."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return command


@pytest.fixture
def computed(monkeypatch):
    """The explainer and metric of every score that is computed."""
    cells, keep = [], Scoring._keep_score

    def recording(self, member, position, *rest):
        cells.append((self.combinations[position].explainer.label, self.combinations[position].metric.label))
        return keep(self, member, position, *rest)

    monkeypatch.setattr(Scoring, "_keep_score", recording)
    return cells


@pytest.fixture
def epochs(monkeypatch):
    """The number of every epoch that begins, from 0."""
    begun, run_epoch = [], Training.run_epoch

    def recording(self, *arguments):
        begun.append(len(self.history))
        return run_epoch(self, *arguments)

    monkeypatch.setattr(Training, "run_epoch", recording)
    return begun
