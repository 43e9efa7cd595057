import json

import pytest

from reports import write_reports

SECRETS = ["scan_", "Graz", "/home/smith", "data:image"]


@pytest.fixture
def run(make_thesis, amend, monkeypatch):
    """With a patient's traces wherever they could be. A figure is its chart as text."""

    def save(chart, paths):
        for path in paths:
            path.write_text(repr(chart).replace("PIL.Image", "data:image"))

    monkeypatch.setattr("reports.render.drawing.save", save)
    run = make_thesis()
    run.info["suite"]["dataset"] = {"root": "/home/smith"}
    run.info["explainers"]["gradcam"]["options"] = {"file": "/home/smith/x.npy", "steps": 77}
    (run.folder / "run.json").write_text(json.dumps(run.info))
    run.scores.loc[0, ["value", "status"]] = None, "error: cannot read scan_0.dcm"
    return amend(run, scores=run.scores)


def leaks(folder):
    text = "".join(path.read_text(encoding="utf-8") for path in folder.rglob("*.*"))
    return [secret for secret in SECRETS if secret in text]


def test_an_anonymous_report_leaves_nothing_of_the_full_one_before_it(run, tmp_path):
    out = tmp_path / "out"
    write_reports([run], out)
    assert leaks(out) == SECRETS
    assert "holds patients' images" in (out / "report.html").read_text(encoding="utf-8")
    summary = (out / "summary.csv").read_bytes()
    write_reports([run], out, ["md"], anonymous=True)
    assert leaks(out) == []
    assert (out / "summary.csv").read_bytes() == summary
    assert "steps = 77" in (out / "methods.md").read_text(encoding="utf-8")


def test_in_a_runs_folder_it_gets_a_folder_to_itself_and_changes_nothing_else(run):
    paths = write_reports([run], run.folder, anonymous=True)
    assert all(path.is_relative_to(run.folder / "anonymous") for path in paths)
    assert leaks(run.folder / "anonymous") == []
    assert run.failures["status"].tolist() == ["error: cannot read scan_0.dcm"]
