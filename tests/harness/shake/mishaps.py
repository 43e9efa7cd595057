"""Run a command in a process of its own, and have something happen to it at a chosen moment."""

import io
import itertools
import multiprocessing
import os
import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps

import torch

from harness import cli, runner
from harness.data import Images
from harness.stages.scoring import Scoring
from harness.stages.training import TrainTask
from reports import output

PHASES = {
    "decoding": (Images, "prepare"),
    "training": (runner, "train"),
    "scoring": (runner, "_score"),
    "retraining": (runner, "_retrain"),
    "exporting": (runner, "export"),
    "reporting": (runner, "write_reports"),
}
# Each process is a fork of one that has imported these, which saves it seconds.
PRELOADED = [__name__, "pytest", "timm.utils", "torch._dynamo", "sklearn.metrics", "reports.render.drawing"]


@dataclass(frozen=True)
class Mishap:
    kind: str
    """kill, interrupt or fill"""
    phase: str
    writes: int
    """It comes as the process opens or renames a file for this many times since the phase began."""
    later: int = 0
    """For a kill, function calls after that. For a full disk, the bytes that a file may still have."""


@dataclass
class Outcome:
    status: int | None = None
    struck_in: str | None = None
    errors: str = ""
    finished: list = field(default_factory=list)
    """Each epoch and score that was done."""


def attempt(arguments, mishap, *, figures=False):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    receiver, sender = context.Pipe(duplex=False)
    settings = [*map(str, arguments)], mishap, figures, torch.get_num_threads()
    process, outcome = context.Process(target=_command, args=(sender, *settings)), Outcome()
    process.start()
    sender.close()
    with receiver, suppress(EOFError):
        while True:
            name, value = receiver.recv()
            setattr(outcome, name, [*outcome.finished, value] if name == "finished" else value)
    process.join()
    outcome.status = process.exitcode
    return outcome


def litter(folder):
    records = {".results.json", ".reports.json", ".drawn.json"}
    found = [*folder.rglob(".*"), *folder.glob("checkpoints/*"), *folder.glob("store/*.sqlite-*")]
    return [path for path in (*found, *folder.glob("set-aside")) if path.name not in records]


def _command(sender, arguments, mishap, figures, threads):
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    sys.argv, sys.stdout, sys.stderr = ["harness", *arguments], io.StringIO(), io.StringIO()
    if not figures:
        output.write_figures = lambda *_: []
    _tell_what_finishes(sender)
    if mishap:
        _lie_in_wait(sender, mishap)
    try:
        cli.main()
    except Exception as error:
        traceback.print_exception(error)
    finally:
        sender.send(("errors", sys.stderr.getvalue()))


def _tell_what_finishes(sender):
    def epoch(train, training, _):
        return train.checkpoint.name, len(training.history)

    def score(_, member, position, *__):
        return member.image, position

    for owner, name, describe in ((TrainTask, "_epoch", epoch), (Scoring, "_keep_score", score)):
        _around(owner, name, after=lambda *given, what=describe: sender.send(("finished", what(*given))))


def _lie_in_wait(sender, mishap):
    phases, writes = [], itertools.count(1)
    for phase, (owner, name) in PHASES.items():
        _around(owner, name, before=lambda phase=phase: phases.append(phase))

    def watch(event, details):
        is_write = event == "os.rename" or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        is_ours = is_write and ".partial-" in str(details[0])
        if is_ours and mishap.phase in phases and next(writes) == mishap.writes:
            sender.send(("struck_in", phases[-1]))
            {"kill": _kill, "interrupt": _interrupt, "fill": _fill}[mishap.kind](mishap.later)

    sys.addaudithook(watch)


def _kill(calls):
    made = itertools.count()
    sys.setprofile(lambda *_: next(made) >= calls and os.kill(os.getpid(), signal.SIGKILL))


def _interrupt(_):
    os.kill(os.getpid(), signal.SIGINT)


def _fill(size):
    """The kernel then refuses every library's writes, also those that do not go through Python."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def _around(owner, name, before=lambda: None, after=lambda *_: None):
    original = getattr(owner, name)

    @wraps(original)
    def wrapped(*arguments):
        before()
        result = original(*arguments)
        after(*arguments)
        return result

    setattr(owner, name, wrapped)
