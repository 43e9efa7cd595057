import io
import re
from collections import Counter

import pytest
from rich.cells import cell_len

from reports import print_leaderboard

NUMBER = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")


@pytest.fixture
def printed(monkeypatch):
    def show(run, columns=80, colour=False, encoding="utf-8"):
        stream = io.TextIOWrapper(io.BytesIO(), encoding)
        environment = {"COLUMNS": str(columns), "TTY_COMPATIBLE": str(int(colour)), "TERM": "xterm"}
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdout", stream)
            for name, value in environment.items():
                patch.setenv(name, value)
            print_leaderboard([run])
        stream.seek(0)
        return stream.read()

    return show


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_every_number_is_printed_whole_within_the_width(make_study, markdown, printed, columns):
    run = make_study(
        ["bcos"], ["integrated_gradients", "a_long_label_" * 6, "bcos"], title="A long title " * 4
    )
    text = printed(run, columns)
    assert Counter(NUMBER.findall(text)) == Counter(NUMBER.findall(markdown(run)))
    assert max(map(cell_len, text.splitlines())) <= columns
    assert "…" not in text


def test_winners_are_styled_on_a_terminal_and_spelt_out_in_a_pipe(make_run, printed):
    run = make_run({("plain", "gradient", "focus"): 0.25, ("bcos", "gradient", "focus"): 0.75})
    styled, piped = printed(run, colour=True), printed(run)
    assert "\x1b[4m0.250\x1b[0m (gradient)" in styled
    assert "\x1b[1m0.750\x1b[0m (gradient)" in styled
    assert "_0.250_ (gradient)" in piped
    assert "*0.750* (gradient)" in piped
    assert "\x1b" not in piped


def test_each_models_verdict_is_what_stays_on_the_screen(make_judged, printed):
    run = make_judged({(model, "gradient", "added_faithfulness"): [0.3, 0.4] * 15 for model in ("a", "b")})
    text = printed(run, columns=200)
    titles = re.findall(r"^(Table \d+|Notes|Findings|Verdict for \w)", text, re.M)
    assert (titles[0], titles[-4:]) == ("Table 2", ["Findings", "Table 1", "Verdict for a", "Verdict for b"])
    ending = text[text.index("Verdict for b") :].splitlines()
    assert ending[1].startswith(
        "- Use gradient. Its maps are shown to follow the model, moderately: score 0.35"
    )
    assert len(ending) <= 6
    assert max(map(cell_len, ending)) <= 100


def test_names_stay_text(make_named, odd_name, printed):
    text = printed(make_named(odd_name), columns=250)
    assert f"Notes on {odd_name}" in text
    assert f"{odd_name}  post-hoc" in text


def test_control_characters_do_not_reach_the_terminal(make_named, printed):
    assert r"Notes on a\x1b[2J b" in printed(make_named("a\x1b[2J\nb"))


def test_a_terminal_without_unicode_gets_stand_ins(make_run, printed):
    text = printed(make_run({("plain", "input_x_gradient", "focus"): 0.25}, "é"), encoding="ascii")
    assert all(part in text for part in ("Focus ^", "(input_x_gradient)", r"\xe9"))
