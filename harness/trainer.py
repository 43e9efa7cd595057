"""Train a study's models, each after its parent, and store their weights."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from safetensors import SafetensorError
from tqdm import tqdm

from harness import progress
from harness.data.leaks import fingerprints
from harness.export import export_early
from harness.models import Model
from harness.work.bench import Pool, Progress
from model_zoo.weights.files import Weights, read_card
from reports.atomic import drafting


def train(models: Sequence[Model], pool: Pool) -> None:
    waiting = [model for model in models if not model.is_ready]
    for model in set(models) - set(waiting):  # A kill may have come between its weights and this.
        model.checkpoint(model.key).unlink(missing_ok=True)
    while wave := [model for model in waiting if model.parent not in waiting]:
        with ExitStack() as bars:
            pool.run((model.training(model.key), _Receiver(model, bars)) for model in wave)
        waiting = [model for model in waiting if model not in wave]


class _Receiver:
    def __init__(self, model: Model, bars: ExitStack) -> None:
        self.model, self.bars = model, bars
        self.bar: tqdm | None = None

    def __call__(self, result: Progress | Weights) -> None:
        if isinstance(result, Progress):
            self._show(result)
            return
        _keep(self.model, result.trained_on(_seen(self.model)))
        self.model.checkpoint(self.model.key).unlink(missing_ok=True)
        export_early(self.model)
        if self.bar is not None:
            self.bar.close()

    def _show(self, state: Progress) -> None:
        if self.bar is None:
            images = self.model.recipe.epochs * len(self.model.study.dataset.rows("train"))
            self.bar = self.bars.enter_context(
                progress.bar(f"Training {self.model.name}", images, "image", state.done)
            )
        if state.note:
            self.bar.set_postfix_str(state.note)
        self.bar.update(state.done - self.bar.n)


def _keep(model: Model, weights: Weights) -> None:
    # In a folder, since safetensors has temporary files of its own. It has its own errors too.
    with model.store.writing(model.weights_file) as temporary, drafting(temporary.parent) as draft:
        try:
            weights.write(draft / "weights")
        except SafetensorError as error:
            if not (number := re.search(r"os error (\d+)", str(error))):
                raise
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        with (draft / "weights").open("r+b") as file:
            os.fsync(file.fileno())  # The checkpoint goes next, and the power may fail.
        (draft / "weights").replace(temporary)


def _seen(model: Model) -> list[str]:
    """Its own images, and those of the weights that it started from."""
    table, start = model.study.dataset.table, model.parent.file if model.parent else model.origin.source
    inherited = read_card(start) if isinstance(start, Path) else None
    return [*fingerprints(table[table["split"] != "test"]), *(inherited.seen if inherited else ())]
