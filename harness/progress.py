"""Progress, on standard error."""

import sys

from tqdm import tqdm

LOG_SECONDS = 30
FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total} {unit}s, {elapsed} spent, {remaining} left{postfix}"


def bar(description: str, total: int, unit: str, done: int = 0) -> tqdm:
    """Time left comes from the mean rate, since steps differ widely. A log file gets a line now and then."""
    seconds = 0.2 if sys.stderr.isatty() else LOG_SECONDS
    return tqdm(
        desc=description, total=total, initial=done, unit=unit, smoothing=0, miniters=1,
        mininterval=seconds, maxinterval=seconds, disable=done >= total,
        bar_format=FORMAT,
    )  # fmt: skip


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
