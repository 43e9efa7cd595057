"""Quantus's hiding loops at the speed of batched passes.

Quantus asks the model about one image at a time, but what it asks never depends on the answers. So its loop
runs once to collect the questions, which go to the model in batches, and once more to read the answers.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import Undefined
from adapters.baselines import Baseline, Hider, hiders
from harness.metrics.bridge import through_quantus
from harness.metrics.case import Case
from model_zoo.seeding import seeded_globally

Output = Literal["logit", "probability"]
Answers = dict[bytes, dict[Output, float]]


def hiding_regions(
    name: str, case: Case, regions: Tensor, values: Tensor, baseline: Baseline, output: Output, **options: Any
) -> NDArray[np.float64]:
    """What this Quantus metric gives when its features are regions of whole pixels, averaged over baselines.

    `regions` numbers each pixel's region from 0, and `values` holds each region's attribution.
    """
    row = values.view(1, -1)

    def loop(model: Callable[[Tensor], Tensor]) -> Any:
        with seeded_globally(case.seed("regions")):
            return through_quantus(
                name, case, options={"perturb_baseline": 0.0, **options}, map_=row,
                image=torch.ones(1, *row.shape), model=model,
            )  # fmt: skip

    results = []
    for draw, (weight, hider) in enumerate(hiders(case.probe, baseline)):
        answers: Answers = case.shared(("answers", repr(baseline), draw), dict)
        results.append(weight * np.asarray(Replay(case, regions, hider, output, answers).run(loop)))
    return np.sum(results, axis=0)


class Replay:
    """Stands in for the model. It holds one batch of masks, and two numbers for each mask that it has met."""

    def __init__(self, case: Case, regions: Tensor, hider: Hider, output: Output, answers: Answers) -> None:
        self.case, self.regions, self.hider, self.output = case, regions.cpu().numpy(), hider, output
        self.answers = answers
        """By the mask's hash, for all explainers and metrics of this image."""
        self.waiting: dict[bytes, NDArray[np.bool_]] = {}
        self.has_guessed = False

    def run(self, loop: Callable[["Replay"], Any]) -> Any:
        with suppress(Undefined):  # Guesses are all alike; if the real answers are too, it is raised below.
            result = loop(self)
            if not self.has_guessed:
                return result
        self._answer()
        return loop(self)

    def __call__(self, kept: Tensor) -> Tensor:
        hidden = (kept.numpy().ravel() == 0).take(self.regions)
        key, value = hashlib.sha256(np.packbits(hidden).data).digest(), 1.0
        if key in self.answers:
            value = self.answers[key][self.output]
        else:
            self.waiting[key], self.has_guessed = hidden, True
            if len(self.waiting) == self.case.probe.batch_size:
                self._answer()
        return torch.tensor(value, dtype=torch.float64).expand(1, self.case.target + 1)

    def _answer(self) -> None:
        if not self.waiting:
            return
        case = self.case
        masks = torch.as_tensor(np.stack(list(self.waiting.values())), device=case.model.device)
        # In double precision, a confident model's probability still moves.
        logits = case.probe.logits_of(len(masks), lambda batch: self.hider(masks[batch])).double()
        outputs = torch.stack([logits, case.model.card.probabilities(logits)], -1)[:, case.target]
        for key, (logit, probability) in zip(self.waiting, outputs.tolist(), strict=True):
            self.answers[key] = {"logit": logit, "probability": probability}
        self.waiting.clear()
