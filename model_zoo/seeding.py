"""Random streams that depend on what they are for, never on what ran before."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def generator_for(*parts: int | str) -> torch.Generator:
    """On the CPU, so that the draws are the same for every device."""
    return torch.Generator().manual_seed(derive_seed(*parts))


@contextmanager
def seeded_globally(seed: int, device: torch.device = CPU) -> Iterator[Callable[[], bool]]:
    """Seed Python's, NumPy's and torch's global streams, and put them back afterwards.

    Yields a function that tells whether anything has drawn from them.
    """
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    python, numpy, tensors = random.getstate(), np.random.get_state(), [g.get_state() for g in generators]
    random.seed(seed)
    np.random.seed(seed)
    for generator in generators:
        generator.manual_seed(seed)
    start = _positions(generators)
    try:
        yield lambda: _positions(generators) != start
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in zip(generators, tensors, strict=True):
            generator.set_state(state)


def _positions(generators: list[torch.Generator]) -> list[Any]:
    numpy: Any = np.random.get_state()
    return [
        random.getstate(),
        numpy[1].tobytes(),
        numpy[2],
        *(g.get_state().numpy().tobytes() for g in generators),
    ]
