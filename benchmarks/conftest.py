"""A benchmark has two sides, ours and a peer's, at two scales. The figure is their ratio within one run."""

import pytest

from harness.allocator import keep_freed_memory

SCALES = ("small", "large")
TIMES: dict[str, dict[tuple[str, str], float]] = {}

keep_freed_memory()


@pytest.fixture(params=SCALES, scope="module")
def scale(request):
    return request.param


@pytest.fixture(params=["ours", "peer"])
def race(request, benchmark, scale):
    def race(group, *, ours, peer, rounds=5, warm_up=True):
        benchmark.group = f"{group}, {scale}"
        side = ours if request.param == "ours" else peer
        benchmark.pedantic(side, rounds=rounds, warmup_rounds=int(warm_up))
        TIMES.setdefault(group, {})[scale, request.param] = benchmark.stats["min"]

    return race


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("| Work (peer) | Small, ms | Peer ÷ ours | Large, ms | Peer ÷ ours |")
    terminalreporter.write_line("|---|--:|--:|--:|--:|")
    for group, times in TIMES.items():
        sides = [(times.get((scale, "ours")), times.get((scale, "peer"))) for scale in SCALES]
        cells = [
            f"{ours * 1e3:,.{int(ours < 0.01)}f} | {peer / ours:.2f}" if ours and peer else "|"
            for ours, peer in sides
        ]
        terminalreporter.write_line(f"| {group} | {' | '.join(cells)} |")
