"""A study's models: checked before any training, and built only when there is work for them."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.refusal import Refusal, refusing
from harness.store import Store, digest, file_digest, release_0_1
from harness.store.identities import identity
from harness.study import Study
from harness.work.blueprint import Blueprint, content_of
from harness.work.training import Train
from model_zoo import Card, Classifier, Request
from model_zoo.architectures.lookup import is_transformers, source_file
from model_zoo.building import IMAGENET, IMAGENET_CONVERTED, SCRATCH
from model_zoo.inspection.answers import answers_in_training, answers_of
from model_zoo.inspection.description import describe
from model_zoo.inspection.traits import TRAITS, described, lacking
from model_zoo.training import recipes
from model_zoo.weights.files import read_card
from reports import file_name

FACTS_REVISION = 4
"""Raise it when the same request comes to give other facts."""
MOST_CLASSES_SHOWN = 8
PRETRAINING = {SCRATCH: "", IMAGENET: "ImageNet", IMAGENET_CONVERTED: "ImageNet (converted)"}


@dataclass(frozen=True)
class Facts:
    """What the rest of a run needs to know of a classifier without building it."""

    digest: str
    title: str
    traits: list[str]
    card: Card
    blocks: list[str]
    description: dict[str, Any]
    """How it was read, for people."""
    start: str | None
    """Of an untrained network whose code is not ours or timm's: a name for what it computes."""
    unusual_weights: str | None


class Model:
    def __init__(self, name: str, study: Study, store: Store, parent: "Model | None") -> None:
        self.name, self.study, self.store, self.parent = name, study, store, parent
        self.spec, self.origin = study.suite.models[name], study.origins[name]
        self.place = f"{study.place}: models.{name}"
        self.request = Request(
            arch=self.spec.arch,
            classes=study.dataset.classes,
            size=study.dataset.size,
            multilabel=study.dataset.multilabel,
            seed=study.suite.seed if self.spec.seed is None else self.spec.seed,
            mean=self.spec.mean,
            std=self.spec.std,
            link=self.spec.link,
            layers=self.spec.layers.model_dump(exclude_none=True),
            weights_key=self.spec.weights_key,
        )

    @property
    def id(self) -> str:
        return self.spec.id or self.name

    @property
    def pretraining(self) -> str:
        source = self.origin.source
        if self.parent:
            return self.parent.id
        if not self.origin.trains or source is None:
            return ""
        return source.name if isinstance(source, Path) else PRETRAINING.get(source, source)

    @property
    def recipe(self) -> recipes.Recipe:
        settings = self.study.suite.training_of(self.name)
        return recipes.recipe_for(self.spec.arch, from_scratch=self.origin.source == SCRATCH, **settings)

    @property
    def untrained(self) -> Blueprint:
        """The classifier as it is before any model of the study has trained."""
        return self._blueprint(
            self.parent.untrained if self.parent else self.origin.source, self.origin.trains
        )

    @property
    def finished(self) -> Blueprint:
        return self._blueprint(self.file, False)

    def training(self, key: str) -> Train:
        """`key` names its checkpoint."""
        start = self._blueprint(self.parent.finished if self.parent else self.origin.source, True)
        return Train(start, self.recipe, self.checkpoint(key))

    def checkpoint(self, key: str) -> Path:
        return self.study.folder.resolve() / "checkpoints" / f"{key}.unfinished"

    def _blueprint(self, source: Blueprint | str | Path | None, to_train: bool) -> Blueprint:
        return Blueprint(self.place, self.request, source, to_train, self._user_files)

    @cached_property
    def _user_files(self) -> dict[Path, str]:
        """Its network's file and its given weights, as they were when the run began."""
        files = source_file(self.spec.arch), self.origin.source
        return {file: content_of(file) for file in files if isinstance(file, Path) and file.is_file()}

    @cached_property
    def first_facts(self) -> Facts:
        """Of the untrained classifier. Asking refuses a model that cannot be built or explained."""
        start = self.parent.first_facts.digest if self.parent else self._source
        return self._facts(self._checked, start, self._named_layers(), is_untrained=self.origin.trains)

    @cached_property
    def _source(self) -> str | None:
        """A file's hash, or a name such as imagenet."""
        source = self.origin.source
        return self._user_files[source] if isinstance(source, Path) else source

    @cached_property
    def facts(self) -> Facts:
        if not self.origin.trains:
            return self.first_facts
        return self._facts(
            lambda: self.finished.build(self.study.trial_images), file_digest(self.weights_file)
        )

    @property
    def inapplicable(self) -> dict[str, str]:
        """For each explainer that was asked of it and does not apply, the reason."""
        lacks = {
            e.label: e.needs - set(self.first_facts.traits)
            for e in self.study.grid.explainers
            if self.name in e.models
        }
        return {label: f"needs {described(traits)}" for label, traits in lacks.items() if traits}

    def description(self, facts: Facts) -> dict[str, Any]:
        """How it was read, from its `first_facts` or its final `facts`."""
        dataset, own = self.study.dataset, facts.description
        from_file = isinstance(self.origin.source, Path)
        start = self.first_facts.description["weights"] if from_file else self.pretraining or SCRATCH
        return own | {
            "preprocessing": f"{dataset.sizing}; {own['preprocessing']}",
            "weights": f"trained here, from {start}" if self.origin.trains else own["weights"],
            "device": self.study.machine.describe()["device"],
            "inapplicable": self.inapplicable,
        }

    def summary(self) -> list[str]:
        """The same in lines, to show before any long work."""
        told, classes = self.description(self.first_facts), self.study.dataset.classes
        shown = ", ".join(classes[:MOST_CLASSES_SHOWN]) + ", …" * (len(classes) > MOST_CLASSES_SHOWN)
        skipped: dict[str, list[str]] = {}
        for label, reason in told["inapplicable"].items():
            skipped.setdefault(reason, []).append(label)
        lines = {
            "input": told["preprocessing"],
            "output": f"{told['output']}; link {told['link']}; classes in this order: {shown}",
            "layers": "; ".join(f"{role} {name}" for role, name in told["layers"].items()) or "none found",
            "weights": told["weights"],
            "skipped": "; ".join(f"{', '.join(labels)} ({reason})" for reason, labels in skipped.items()),
        }
        title = f"{self.name}: {self.spec.title or self.first_facts.title}, on {told['device']}"
        return [title, *(f"  {name:<8}{text}" for name, text in lines.items() if text)]

    @cached_property
    def fingerprint(self) -> str:
        """Of all that decides the finished classifier's outputs."""
        return digest(self.facts.digest, self.study.suite.arithmetic)

    @cached_property
    def key(self) -> str:
        """Of the finished weights: their rows, recipe and parent."""
        if not self.origin.trains:
            return self.first_facts.digest
        key = self._training_key(self.first_facts.start or self.spec.arch)
        if source_file(self.spec.arch) and not self.store.get(alias := digest("trained as", key)):
            self.store.put(alias, self._key_in_release_0_1(key) or key)
        return self.store.get(digest("trained as", key)) or key

    def _training_key(self, arch: str) -> str:
        # A fresh head's draws may differ between machines, so the start is named here, not hashed.
        start = self.parent.key if self.parent else self._source
        start = digest(start, chosen) if (chosen := self.first_facts.unusual_weights) else start
        card = self.first_facts.card.model_dump(exclude={"seen"})
        settings = self.recipe.settings | self.study.suite.model_dump(
            include={"arithmetic"}, exclude_defaults=True
        )
        return digest(arch, card, self.request.seed, start, self._data, settings, recipes.REVISION)

    @cached_property
    def _data(self) -> list[tuple[list[str], list[str]]]:
        return [self.study.content(split) for split in ("train", "val")]

    def _key_in_release_0_1(self, key: str) -> str | None:
        """That release's key of this very training, if the store has its weights or its checkpoint."""
        study, hashes = self.study, release_0_1.network_hashes(self.store, self.first_facts.title)
        (image,) = study.images.digests(study.ordered("test")[:1])

        @torch.no_grad()
        def logits(file: Path) -> np.ndarray:
            try:
                return self._blueprint(file, False).build(study.trial_images)(study.trial_images)[0].numpy()
            except Refusal:  # They no longer fit the network.
                return np.zeros(0)

        def is_this_training(old: str) -> bool:
            if self.store.get(digest("taken over by", old)) not in (None, key):
                return False
            if not (file := self.store.file("weights", old, ".safetensors")).is_file():
                return self.training(old).fits(self.untrained.build(study.trial_images))
            return not release_0_1.is_contradicted(
                self.store, hashes, study.suite.arithmetic, image, lambda: logits(file)
            )

        stored = [old for old in map(self._training_key, hashes) if self._has_work(old)]
        # That release trained frozen layers too.
        if not stored or self.untrained.build(study.trial_images).frozen:
            return None
        if old := next(filter(is_this_training, stored), None):
            self.store.put(digest("taken over by", old), key)
        return old

    def _has_work(self, key: str) -> bool:
        return self.store.file("weights", key, ".safetensors").is_file() or self.checkpoint(key).is_file()

    @property
    def weights_file(self) -> Path:
        return self.store.file("weights", self.key, ".safetensors")

    @property
    def exported_name(self) -> str:
        return f"models/{file_name(self.name)}.safetensors"

    @property
    def file(self) -> Path | str | None:
        """Where the finished weights are."""
        return self.weights_file if self.origin.trains else self.origin.source

    @property
    def is_ready(self) -> bool:
        if not self.origin.trains:
            return True
        try:
            return read_card(self.weights_file) is not None and not self.store.is_damaged(self.weights_file)
        except ValueError:
            return False

    def _checked(self) -> Classifier:
        classifier = self.untrained.build(self.study.trial_images)
        traits = self._traits(classifier)
        for label, layer in self._named_layers(traits):
            if layer in ("features", "middle") and getattr(classifier.layers, layer):
                continue  # The trial has checked it.
            with refusing(f"{self.study.place}: explainers.{label}.layer, for models.{self.name}"):
                classifier.check_layer(layer)
        return classifier

    def _named_layers(self, traits: Collection[str] = TRAITS) -> list[tuple[str, str]]:
        """Each explainer's label and its `layer`."""
        return [
            (e.label, e.options["layer"])
            for e in self.study.grid.all_variants()
            if e.entry.is_builtin and "layer" in e.options and e.applies_to(self.name, traits)
        ]

    @property
    def _needs(self) -> set[str]:
        return {need for explainer in self.study.grid.all_variants() for need in explainer.needs}

    def _traits(self, classifier: Classifier) -> list[str]:
        """Of those that an explainer of the study needs, since some take a while to find."""
        return sorted(self._needs - lacking(classifier, self._needs))

    def _facts(self, build: Callable[[], Classifier], *inputs: object, is_untrained: bool = False) -> Facts:
        key = digest("facts", asdict(self.request), self.origin.trains, inputs, self._needs, FACTS_REVISION)
        # Such code may read any file or setting, and a hub's weights may change: those are always built.
        is_foreign = bool(source_file(self.spec.arch)) or is_transformers(self.spec.arch)
        is_known = not is_foreign and (self.origin.trains or isinstance(self.origin.source, Path))
        if is_known and (stored := self.store.get(key)):
            return Facts(**stored | {"card": Card(**stored["card"])})
        classifier, start = build(), None
        name = classifier.digest()
        if is_foreign:
            name = identity(self.store, name, answers_of(classifier))
        if is_foreign and is_untrained:
            shapes = [(key, [*value.shape]) for key, value in classifier.network.body.state_dict().items()]
            start = identity(self.store, (shapes, sorted(classifier.frozen)), answers_in_training(classifier))
        facts = Facts(
            name,
            classifier.title,
            self._traits(classifier),
            classifier.card,
            [*classifier.layers.blocks],
            describe(classifier),
            start,
            classifier.unusual_weights,
        )
        self.store.put(key, vars(facts) | {"card": facts.card.model_dump()})
        return facts


def checked_models(study: Study, store: Store) -> dict[str, Model]:
    """Each model after its parent."""
    models: dict[str, Model] = {}
    for name, origin in study.origins.items():
        models[name] = Model(name, study, store, models[origin.parent] if origin.parent else None)
        _ = models[name].first_facts
    _refuse_if_idle(study, models)
    _refuse_if_overwritten(study, models)
    return models


def _refuse_if_overwritten(study: Study, models: dict[str, Model]) -> None:
    written = {(study.folder / m.exported_name).resolve() for m in models.values() if m.origin.trains}
    for model in models.values():
        if model.origin.source in written:
            raise Refusal(
                f"{model.place}: {model.origin.source} is also where this run puts its trained weights. "
                "Name a copy of the file, or choose another --out."
            )


def _refuse_if_idle(study: Study, models: dict[str, Model]) -> None:
    cells = (
        cell
        for name, model in models.items()
        for kind in (study.grid.cells, study.grid.whole_cells)
        for cell in kind(name, model.first_facts.traits)
    )
    if all(cell.explainer.label not in study.suite.explainers for cell in cells):
        needs = "; ".join(f"{e.label} needs {described(e.needs)}" for e in study.grid.explainers if e.needs)
        raise Refusal(
            f"{study.place}: explainers: none applies to any model and metric of the suite"
            f"{f' ({needs})' if needs else ''}. Add one that does, such as gradient."
        )
