"""Every benchmark has two sides, ours and a peer's. The figure is their ratio within one run."""

import pytest

TIMES: dict[str, dict[str, float]] = {}


@pytest.fixture(params=["ours", "peer"])
def race(request, benchmark):
    def race(group, *, ours, peer, rounds=5):
        benchmark.group = group
        benchmark.pedantic(ours if request.param == "ours" else peer, rounds=rounds, warmup_rounds=1)
        TIMES.setdefault(group, {})[request.param] = benchmark.stats["min"]

    return race


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("| Work | Ours, ms | Peer, ms | Peer ÷ ours |\n|---|--:|--:|--:|")
    for group, times in TIMES.items():
        if len(times) == 2:
            ours, peer = times["ours"], times["peer"]
            terminalreporter.write_line(
                f"| {group} | {ours * 1e3:,.0f} | {peer * 1e3:,.0f} | {peer / ours:.2f} |"
            )
