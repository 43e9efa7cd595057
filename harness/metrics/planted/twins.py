"""Twins: copies of a model, fine-tuned under a new head to tell the form of one of two planted marks."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from adapters import Undefined
from harness.metrics.planted.marks import Kind, with_marks
from model_zoo import Classifier
from model_zoo.copying import copy_of
from model_zoo.inspection.recording import is_weighted, upstream
from model_zoo.seeding import generator_for
from model_zoo.shapes import Size, is_volume
from model_zoo.weights.files import State

BACKGROUND_IMAGES = 128
BATCH_SIZE, CHECKED_BATCHES = 16, 16
BACKGROUND_VOXELS, VOXELS_A_PASS = 2**26, 2**22
"""Large volumes are fewer, and a batch of them takes several passes."""
LEAST_ACCURACY = 0.95
ROUNDS = ((60, 0.01), (120, 0.04), (420, 0.15))
"""Steps and rate. A pretrained network learns in the first round; a small one needs the later ones.

A rate is the share of a tensor's own scale by which a step moves its weights, so that it suits any network.
"""
HEAD_RATE, LEAST_SCALE, WARM_UP = 0.2, 0.01, 0.1
NORM_MOMENTUM = 0.2
Batch = tuple[Tensor, Tensor]
"""Marked images, and the form of the mark that is to be read."""


class Lesson(NamedTuple):
    """All that decides a twin, beside the model and the background images."""

    marks: tuple[Kind, Kind]
    reads: int
    """Which of the two marks it is to read."""
    half: int
    """Which half of the background images it trains on. It is checked on the other."""
    rounds: int
    """The most of `ROUNDS` that it trains for."""
    seed: int


def background_count(size: Size) -> int:
    """How many images of the data set a pair of twins gets."""
    return _at_most(BACKGROUND_IMAGES, BACKGROUND_VOXELS, size)


def _at_most(count: int, voxels: int, size: Size) -> int:
    return min(count, max(2, voxels // math.prod(size))) if is_volume(size) else count


def _in_parts(twin: Classifier, batch: Batch) -> Iterator[Batch]:
    together = _at_most(BATCH_SIZE, VOXELS_A_PASS, twin.size)
    return zip(batch[0].split(together), batch[1].split(together), strict=True)


def fingerprints(images: Tensor) -> Tensor:
    """Whole numbers, so that they are the same on every device."""
    return torch.stack([(255 * image).round().long().sum() for image in images]).cpu()


def halves(images: Tensor) -> Tensor:
    """Each image's half, 0 or 1. Copies of an image are in the same one."""
    distinct, ranks = fingerprints(images).unique(return_inverse=True)
    if len(distinct) < 2:
        raise Undefined("no_background")
    return ranks % 2


def half_without(image: Tensor, background: Tensor) -> int:
    """The half of the background that an image's twins train on: the first, unless that holds the image."""
    is_image = (background == image).flatten(1).all(1).cpu()
    return int((halves(background)[is_image] == 0).any())


@torch.enable_grad()
def head_of(model: Classifier) -> list[nn.Parameter]:
    """The weights of the last layers that the logits come from, one for each of parallel heads.

    They are found by following the gradient back, so the model's parameters must require one.
    """
    logits, width = model.network(model.example()), model.network.output.width
    steps = upstream([(logits.grad_fn, logits.output_nr)], is_weighted)
    read = upstream(
        (edge for step in steps if is_weighted(step) for edge in step[0].next_functions), is_weighted
    )
    reached = {id(getattr(step, "variable", None)) for step, _ in read}
    matrices = [weight for weight in model.parameters() if id(weight) in reached and weight.ndim > 1]
    # A bare matrix may be multiplied from either side.
    return [matrix for matrix in matrices if width in matrix.shape[: 2 if matrix.ndim == 2 else 1]]


def with_new_head(model: Classifier, generator: torch.Generator) -> tuple[Classifier, list[nn.Parameter]]:
    """A copy whose head is drawn anew, and that head. Its first two logits will stand for the two forms.

    All of the copy can train: what the user froze for their own task may be unable to see a mark.
    """
    twin = copy_of(model)
    for weight in twin.parameters():
        weight.requires_grad_(weight.is_floating_point())
    if not (head := head_of(twin)):
        raise Undefined("no_head")
    for module in twin.modules():
        if any(weight is new for weight in module.parameters(recurse=False) for new in head):
            for weight in module.parameters(recurse=False):
                inputs = weight.numel() / model.network.output.width
                drawn = torch.randn(weight.shape, generator=generator) / (3 * inputs) ** 0.5
                weight.data.copy_(drawn * (weight.ndim > 1))
    return twin, head


def _batches(images: Tensor, lesson: Lesson, generator: torch.Generator) -> Iterator[Batch]:
    """Nothing in an image but the mark that is to be read tells that mark's form."""

    def draw(count: int) -> int:
        return int(torch.randint(count, (), generator=generator))

    def marked(forms: list[int]) -> Tensor:
        image = images[draw(len(images))].flip([axis for axis in range(1, images.ndim - 1) if draw(2)])
        return with_marks(image, lesson.marks, forms, generator).image

    while True:
        forms = torch.randint(2, (BATCH_SIZE, 2), generator=generator)
        yield torch.stack(list(map(marked, forms.tolist()))), forms[:, lesson.reads].to(images.device)


def _optimiser(twin: Classifier, head: list[nn.Parameter], rate: float) -> torch.optim.Optimizer:
    def own_rate(weight: nn.Parameter) -> float:
        scale = max(float(weight.detach().square().mean().sqrt()), LEAST_SCALE)
        return scale * (HEAD_RATE if any(weight is new for new in head) else rate)

    weights = [weight for weight in twin.parameters() if weight.requires_grad]
    return torch.optim.Adam([{"params": [weight], "lr": own_rate(weight)} for weight in weights])


def _let_norms_adapt(twin: Classifier) -> None:
    """Only batch norms go into training mode. Dropout and auxiliary outputs would get in the way."""
    for module in twin.modules():
        if hasattr(module, "running_var"):
            module.training = True
            if hasattr(module, "momentum") and not isinstance(module, torch.jit.ScriptModule):
                module.momentum = NORM_MOMENTUM  # type: ignore[assignment]


@torch.no_grad()
def _accuracy(twin: Classifier, batches: Iterator[Batch]) -> float:
    parts = (part for batch in islice(batches, CHECKED_BATCHES) for part in _in_parts(twin, batch))
    right = [twin(marked)[:, :2].argmax(1) == forms for marked, forms in parts]
    return float(torch.cat(right).float().mean())


@torch.enable_grad()
def _train(twin: Classifier, batches: Iterator[Batch], steps: int, optimiser: torch.optim.Optimizer) -> None:
    """The rate rises, then falls to nothing, so that the norms' statistics end up fitting the weights."""
    schedule = LambdaLR(optimiser, lambda step: min((step + 1) / (WARM_UP * steps), 1 - step / steps))
    _let_norms_adapt(twin)
    for batch in islice(batches, steps):
        optimiser.zero_grad()
        for marked, forms in _in_parts(twin, batch):
            # Each logit by itself, since an explainer looks at one alone.
            wanted = torch.stack([1 - forms, forms], dim=1).float()
            loss = functional.binary_cross_entropy_with_logits(twin(marked)[:, :2], wanted)
            (loss * (len(forms) / BATCH_SIZE)).backward()
        optimiser.step()
        schedule.step()
    twin.eval()


def train_twin(model: Classifier, background: Tensor, lesson: Lesson) -> State:
    """The weights of a twin that has learnt its lesson. The model itself is left as it is.

    Raises:
        Undefined: If the model has no head to replace, or the twin is not right on 95% of new images.
    """
    generator = generator_for("twin", lesson.seed, lesson.reads, lesson.half)
    is_seen = (halves(background) == lesson.half).to(background.device)
    seen, new = (_batches(background[rows], lesson, generator) for rows in (is_seen, ~is_seen))
    twin, head = with_new_head(model, generator)
    for steps, rate in ROUNDS[: lesson.rounds]:
        _train(twin, seen, steps, _optimiser(twin, head, rate))
        if _accuracy(twin, new) >= LEAST_ACCURACY:
            return {name: value.cpu() for name, value in twin.network.body.state_dict().items()}
    raise Undefined("twins_did_not_learn")


def first_round_seconds(training: float, forward: float) -> float:
    """From the seconds that it takes to train on one image, and to predict one."""
    return BATCH_SIZE * (ROUNDS[0][0] * training + CHECKED_BATCHES * forward)


def twin_with(model: Classifier, weights: State) -> Classifier:
    """The twin whose weights `train_twin` gave."""
    twin = copy_of(model)
    twin.network.body.load_state_dict(weights)
    return twin
