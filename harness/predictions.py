"""A model's logits on the test split."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from harness import progress
from harness.models import Model
from harness.store import digest
from harness.work.bench import Pool
from harness.work.predicting import Predict

IMAGES_A_TASK = 2048


def stored_logits(model: Model) -> dict[str, bytes | None]:
    """For each different test image, by its key."""
    return {key: model.store.get_bytes(key) for key in _keys(model)}


def _keys(model: Model) -> list[str]:
    images = model.study.images.digests(model.study.ordered("test"))
    return [digest("logits", model.fingerprint, image) for image in images]


def predict_on_test(models: Iterable[Model], pool: Pool) -> None:
    """Store the logits that are missing."""
    missing = {model: _missing(model) for model in models}

    def keep(model: Model, result: tuple[str, bytes]) -> None:
        model.store.put_bytes(*result)
        bar.update()

    with progress.bar("Testing", sum(map(len, missing.values())), "image") as bar:
        pool.run(
            (Predict(model.finished, dict(rows[start : start + IMAGES_A_TASK])), partial(keep, model))
            for model, rows in missing.items()
            for start in range(0, len(rows), IMAGES_A_TASK)
        )


def _missing(model: Model) -> list[tuple[str, int]]:
    stored = stored_logits(model)
    rows = dict(zip(_keys(model), model.study.ordered("test").tolist(), strict=True))
    return [(key, row) for key, row in rows.items() if stored[key] is None]


def logits_on_test(model: Model) -> Tensor:
    """From the store, in the order of `study.ordered("test")`."""
    stored = stored_logits(model)
    return torch.from_numpy(np.stack([np.frombuffer(stored[key] or b"", "<f4") for key in _keys(model)]))
