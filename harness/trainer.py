"""Train a study's models, each after its parent, and store their weights."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from harness import progress
from harness.data.fingerprints import fingerprints
from harness.export.files import export_weights
from harness.models import Model
from harness.work.bench import Pool, Progress
from model_zoo.weights import Weights, read_card
from reports import replacing


def train(models: Iterable[Model], pool: Pool) -> None:
    waiting = [model for model in models if not model.is_ready]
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
        model = self.model
        with replacing(model.weights_file) as temporary:
            result.trained_on(_seen(model)).write(temporary)
        model.training(model.key).checkpoint.unlink(missing_ok=True)
        export_weights(model)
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


def _seen(model: Model) -> list[str]:
    """Its own images, and those of the weights that it started from."""
    table, start = model.study.dataset.table, model.parent.file if model.parent else model.origin.source
    inherited = read_card(start) if isinstance(start, Path) else None
    return [*fingerprints(table[table["split"] != "test"]), *(inherited.seen if inherited else ())]
