"""A benchmark has two sides, ours and a peer's, at two scales. The figures are ratios within one run."""

import pytest

from harness.execution.allocator import keep_freed_memory

SCALES = ("small", "large")
TIMES: dict[str, dict[tuple[str, str], float]] = {}

keep_freed_memory()


@pytest.fixture(params=SCALES, scope="module")
def scale(request):
    return request.param


@pytest.fixture(params=["ours", "peer"])
def race(request, benchmark, scale):
    def race(group, *, ours, peer, bare=None, rounds=5, warm_up=True):
        """`peer` is None where no library does it. `bare` gives the seconds of the model's passes alone."""
        benchmark.group = f"{group}, {scale}"
        if (side := ours if request.param == "ours" else peer) is None:
            pytest.skip("it has no peer")
        benchmark.pedantic(side, rounds=rounds, warmup_rounds=int(warm_up))
        TIMES.setdefault(group, {})[scale, request.param] = benchmark.stats["min"]
        if bare and side is ours:
            TIMES[group][scale, "bare"] = bare()

    return race


@pytest.fixture
def record_ratio(scale):
    """For two sides that the test has timed itself."""
    return lambda group, ours, peer: TIMES.setdefault(group, {}).update(
        {(scale, "ours"): ours, (scale, "peer"): peer}
    )


def pytest_terminal_summary(terminalreporter):
    with_bare = {group for group, times in TIMES.items() if any(side == "bare" for _, side in times)}
    for title, sides in [("Explainer", ["peer", "bare"]), ("Work", ["peer"])]:
        if groups := [group for group in TIMES if (group in with_bare) == ("bare" in sides)]:
            terminalreporter.write_line("\n".join([*table(title, groups, sides), ""]))


def table(title, groups, sides):
    ratios = [f"{side.title()} ÷ ours" for side in sides]
    columns = [column for scale in SCALES for column in (f"{scale.title()}, ms", *ratios)]
    yield f"| {title} (peer) | {' | '.join(columns)} |"
    yield "|---|" + "--:|" * len(columns)
    for group in groups:
        row = [cell for scale in SCALES for cell in cells(TIMES[group], scale, sides)]
        yield f"| {group} | {' | '.join(row)} |"


def cells(times, scale, sides):
    ours, others = times.get((scale, "ours")), (times.get((scale, side)) for side in sides)
    yield f"{ours * 1e3:,.{int(ours < 0.01)}f}" if ours else ""
    yield from (f"{other / ours:.2f}" if ours and other else "" for other in others)
