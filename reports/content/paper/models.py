"""The methods text's paragraph on the models: what they are, and how they were trained and read."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from reports.content.paper.bibliography import Citation, model_works, works
from reports.content.paper.prose import Sentence
from reports.content.wording import counted, joined
from reports.schema import ModelInfo, StudyInfo

WHOSE = "\0"
"""Stands for the models that a sentence is about, until it is known which share it."""
UNNAMED_WEIGHTS = ("", "those that it comes with", "as its function builds them")
ABBREVIATED = re.compile(r"(bcos_)?(resnet|densenet|vit_)\w+(\.\w+)?")
"""The architectures whose titles are short forms, such as RN18."""
SCHEDULES = {
    "cosine": "a cosine schedule with warm-up",
    "step": "a learning rate that fell to a tenth every 20 epochs",
}


def models_paragraph(study: StudyInfo) -> Iterator[Sentence]:
    """A work is cited for the first model that uses it."""
    cited: set[Citation] = set()
    for key, model in study.models.items():
        new = [work for work in model_works(model) if work not in cited]
        cited.update(new)
        of_data = [work for work in new if work in works("dataset:imagenet")]
        of_network = [work for work in new if work not in of_data]
        name = model.arch if ABBREVIATED.fullmatch(model.arch) else model.title
        architecture = f" had the architecture {name}" * (name != key)
        short = f", called {model.title} in the tables," * (model.title not in (name, key))
        origin = f"{short}{' and' * bool(architecture)} {_origin(model, study)}"
        yield [f"The model {key}{architecture}", of_network, origin, of_data, "."]
    yield from shared(study, lambda key: _training(study.models[key].training or {}))
    yield from shared(study, lambda key: _reading(study.models[key]))


def shared(study: StudyInfo, sentences_of: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """Each model's sentences. One that several models have is said once, with their names for `WHOSE`."""
    keys: dict[str, list[str]] = {}
    for alike in zip_longest(*map(sentences_of, study.models)):
        for key, sentence in zip(study.models, alike, strict=True):
            if sentence:
                keys.setdefault(sentence, []).append(key)
    for sentence, own in keys.items():
        names = joined(key for key in study.models if key in own)
        yield sentence.replace(WHOSE, "every model" if len(own) == len(study.models) > 2 else names)


def _origin(model: ModelInfo, study: StudyInfo) -> str:
    several = len(model.replicates) > 1
    if not model.training:
        files = "" if model.weights in UNNAMED_WEIGHTS else f" ({model.weights.rstrip('.')})"
        weights = f"{len(model.replicates)} given sets of weights" if several else "its given weights"
        return f"was used with {weights}{files}"
    parents = {other.id: key for key, other in study.models.items()}
    start = parents.get(model.pretraining, model.pretraining)
    weights = f"{start} weights" if start.startswith("ImageNet") else f"the weights of {start}"
    replicates = f" in {len(model.replicates)} replicates" * several
    return f"was trained{replicates} from {weights if start else 'scratch'}"


def _training(recipe: Mapping[str, Any]) -> Iterator[str]:
    if not recipe:
        return
    epochs, patience, rate = (recipe.get(key) for key in ("epochs", "patience", "learning_rate"))
    yield "".join(
        [
            f"We trained {WHOSE}",
            f" for at most {counted(epochs, 'epoch')}" if epochs else "",
            f" in batches of {size}" if (size := recipe.get("batch_size")) else "",
            f" at a learning rate of {rate:g}" if rate else "",
            f" with a weight decay of {decay:g}" if (decay := recipe.get("weight_decay")) else "",
            ".",
        ]
    )
    means = [
        "AMSGrad on random pairs of images" if recipe.get("pairs") else "Adam",
        SCHEDULES.get(recipe.get("schedule", "")),
        recipe.get("augment") and "random affine augmentation",
        recipe.get("class_weights") and "a loss that weighs all classes alike",
        recipe.get("mixed_precision") and "mixed precision",
    ]
    yield f"Training of {WHOSE} used {joined(filter(None, means))}."
    stop = ""
    if patience and epochs and patience < epochs:
        stop = f", and stopped after {counted(patience, 'epoch')} without a better one"
    yield f"For {WHOSE}, we kept the epoch with the best validation macro F1 score{stop}."


def _reading(model: ModelInfo) -> Iterator[str]:
    if model.preprocessing:
        yield f"The input of {WHOSE} was prepared as follows: {model.preprocessing.rstrip('.')}."
    if model.output:
        link = f", and probabilities were taken by a {model.link}" if model.link else ""
        yield f"The output of {WHOSE} was read as {model.output.rstrip('.')}{link}."
