"""The task that gives a model's logits on some images."""

from dataclasses import dataclass

import numpy as np

from harness.refusal import Refusal
from harness.work.bench import Bench, Emit
from harness.work.blueprint import Blueprint
from model_zoo.training.loop import predict


@dataclass(frozen=True)
class Predict:
    blueprint: Blueprint
    rows: dict[str, int]
    """By the key of their logits."""

    def __call__(self, bench: Bench, emit: Emit) -> None:
        """Emits each key with its logits' bytes."""
        classifier, left = bench.classifier(self.blueprint), list(self.rows)

        def resume() -> None:
            while keys := left[: bench.batch_size]:
                examples = bench.study.examples(np.array([self.rows[key] for key in keys]))
                logits = predict(classifier, examples, len(keys))
                if not logits.isfinite().all():
                    raise Refusal(f"{self.blueprint.place}: its logits are not finite. Check its weights.")
                for key, values in zip(keys, logits.numpy(), strict=True):
                    emit((key, values.astype("<f4").tobytes()))
                del left[: len(keys)]

        bench.within_memory(resume)
