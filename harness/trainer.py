"""Train a study's model, saving its state after every epoch."""

import pickle
from pathlib import Path

import torch

from harness import progress
from harness.data.fingerprints import fingerprints
from harness.models import Model
from harness.refusal import Refusal
from model_zoo.training import Diverged, Training
from model_zoo.weights import read_card
from reports import replacing


def train(model: Model) -> None:
    study, recipe = model.study, model.recipe
    train, val = (study.examples(study.ordered(split)) for split in ("train", "val"))
    training = Training(model.before_training(), recipe, train, val, model.request.seed)
    checkpoint = _checkpoint(model)
    _resume(training, checkpoint)
    images = len(train.labels)
    with progress.bar(
        f"Training {model.name}", recipe.epochs * images, "image", len(training.history) * images
    ) as bar:
        while not training.finished:
            try:
                epoch = training.run_epoch(bar.update)
            except Diverged as error:
                raise Refusal(f"{study.place}: models.{model.name}: {error}") from error
            bar.set_postfix_str(
                f"epoch {len(training.history)}: loss {epoch.loss:.3f}, validation F1 {epoch.f1:.3f}"
            )
            if not training.finished:
                with replacing(checkpoint) as temporary, temporary.open("wb") as file:
                    torch.save(training.state_dict(), file)
    with replacing(model.weights_file) as temporary:
        training.best_weights(_seen(model)).write(temporary)
    checkpoint.unlink(missing_ok=True)


def epochs_done(model: Model) -> int:
    state = _read(_checkpoint(model))
    return len(state["history"]) if state else 0


def _seen(model: Model) -> list[str]:
    """Its own images, and those of the weights that it started from."""
    table, start = model.study.dataset.table, model.parent.file if model.parent else model.origin.source
    inherited = read_card(start) if isinstance(start, Path) else None
    return [*fingerprints(table[table["split"] != "test"]), *(inherited.seen if inherited else ())]


def _checkpoint(model: Model) -> Path:
    return model.weights_file.with_suffix(".unfinished")


def _resume(training: Training, checkpoint: Path) -> None:
    if state := _read(checkpoint):
        training.load_state_dict(state)
    elif checkpoint.exists():
        progress.say(f"{checkpoint} is damaged; this model trains again from its start.")


def _read(checkpoint: Path) -> dict | None:
    try:
        return torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        return None
