import pytest


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    """They take longer than a tiny run, and the tests of `reports` draw them."""
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])
