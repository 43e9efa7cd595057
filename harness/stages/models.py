"""A study's models: checked before any training, and built only when there is work for them."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data.pixels.intensity import normalisation
from harness.digests import digest
from harness.execution.model_source import ModelSource, content_of
from harness.refusal import Refusal, refusing
from harness.stages.release_0_1 import earlier_training_key
from harness.store import Store
from harness.store.identities import identity
from harness.study import Study
from harness.study.origins import Origin
from model_zoo import Card, Classifier, Request
from model_zoo.architectures.lookup import is_transformers, source_file
from model_zoo.building import IMAGENET, IMAGENET_CONVERTED, SCRATCH
from model_zoo.inspection.answers import answers_in_training, answers_of
from model_zoo.inspection.description import describe
from model_zoo.inspection.traits import TRAITS, described, lacking
from model_zoo.target import BACKGROUND_AND_FOREGROUND
from model_zoo.training import recipes
from model_zoo.weights.files import read_card
from reports import file_name
from reports.publishing import file_digest

FACTS_REVISION = 4
"""Raise it when the same request comes to give other facts."""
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
    """One network of a study: a model of the suite, or one of its replicates."""

    def __init__(self, origin: Origin, study: Study, store: Store, parent: "Model | None") -> None:
        self.name, self.replicate, self.origin, self.parent = origin.model, origin.replicate, origin, parent
        self.suite, self.data, self.selection, self.store = study.suite, study.data, study.selection, store
        self.spec, self._suite_place, dataset = study.suite.models[self.name], study.place, study.data.dataset
        self.label = f"{self.name} [{self.replicate}]" if self.replicate else self.name
        self.place = f"{study.place}: models.{self.label}"
        self.request = Request(
            arch=self.spec.arch,
            classes=dataset.classes,
            size=dataset.size,
            multilabel=dataset.multilabel,
            task=dataset.task,
            seed=origin.seed,
            **normalisation(self.spec.mean, self.spec.std, dataset.value_range),
            link=self.spec.link,
            layers=self.spec.layers.model_dump(exclude_none=True),
            weights_key=self.spec.weights_key,
        )

    @property
    def id(self) -> str:
        return self.spec.id or self.name

    @property
    def has_network(self) -> bool:
        """False where finished maps are scored without one."""
        return bool(self.spec.arch)

    @property
    def pretraining(self) -> str:
        source = self.origin.source
        if self.parent:
            return self.parent.id
        if not self.origin.trains:
            return ""
        return source.name if isinstance(source, Path) else PRETRAINING.get(str(source), str(source))

    @property
    def recipe(self) -> recipes.Recipe:
        settings = self.suite.training_of(self.name)
        return recipes.recipe_for(self.spec.arch, from_scratch=self.origin.source == SCRATCH, **settings)

    @cached_property
    def test_positions(self) -> NDArray[np.int64]:
        """Of its images in the test split: all, or those of its fold."""
        if self.origin.fold is None:
            return np.arange(len(self.data.test))
        column, fold = self.origin.fold
        return np.flatnonzero(self.data.dataset.table[column].iloc[self.data.test] == fold)

    @property
    def test_rows(self) -> NDArray[np.int64]:
        return self.data.test[self.test_positions]

    @property
    def untrained(self) -> ModelSource:
        """The classifier as it is before any model of the study has trained."""
        return self.source(self.parent.untrained if self.parent else self.origin.source, self.origin.trains)

    @property
    def start(self) -> ModelSource:
        """The classifier that its training starts from."""
        return self.source(self.parent.finished if self.parent else self.origin.source, True)

    @property
    def finished(self) -> ModelSource:
        return self.source(self.file, False)

    def source(self, weights: ModelSource | Classifier | str | Path | None, to_train: bool) -> ModelSource:
        return ModelSource(self.place, self.request, weights, to_train, self._user_files)

    @cached_property
    def _user_files(self) -> dict[Path, str]:
        """Its network's file and its given weights, as they were when the run began."""
        files = source_file(self.spec.arch), self.origin.source
        return {file: content_of(file) for file in files if isinstance(file, Path) and file.is_file()}

    @cached_property
    def _weights_name(self) -> str | None:
        """The hash of the file that it is given or starts from, or a name such as imagenet."""
        source = self.origin.source
        return (
            self._user_files[source]
            if isinstance(source, Path)
            else source
            if isinstance(source, str)
            else None
        )

    @cached_property
    def first_facts(self) -> Facts:
        """Of the untrained classifier. Asking refuses a model that cannot be built or explained."""
        start = self.parent.first_facts.digest if self.parent else self._weights_name
        return self._facts(self.untrained, start, is_untrained=self.origin.trains)

    @cached_property
    def facts(self) -> Facts:
        return (
            self._facts(self.finished, file_digest(self.weights_file))
            if self.origin.trains
            else self.first_facts
        )

    @cached_property
    def fingerprint(self) -> str:
        """Of all that decides the finished classifier's outputs."""
        return digest(self.facts.digest, self.suite.arithmetic)

    @cached_property
    def key(self) -> str:
        """Of the finished weights: their network, images, recipe and start."""
        if not self.origin.trains:
            return self.first_facts.digest
        key = self.training_key(self.first_facts.start or self.spec.arch)
        return earlier_training_key(self, key) or key if source_file(self.spec.arch) else key

    def training_key(self, arch: str) -> str:
        # A fresh head's draws may differ between machines, so the start is named here, not hashed.
        start = self.parent.key if self.parent else self._weights_name
        start = digest(start, chosen) if (chosen := self.first_facts.unusual_weights) else start
        card = self.first_facts.card.model_dump(exclude={"seen"})
        settings = self.recipe.settings | self.suite.model_dump(include={"arithmetic"}, exclude_defaults=True)
        return digest(arch, card, self.request.seed, start, self._training_data, settings, recipes.REVISION)

    @cached_property
    def _training_data(self) -> list[tuple[list[str], list[str]]]:
        return [self.data.content(split) for split in ("train", "val")]

    @property
    def weights_file(self) -> Path:
        return self.store.file("weights", self.key, ".safetensors")

    def checkpoint(self, key: str) -> Path:
        return self.store.folder.parent / "checkpoints" / f"{key}.unfinished"

    @property
    def exported_name(self) -> str:
        return f"models/{'/'.join(map(file_name, filter(None, [self.name, self.replicate])))}.safetensors"

    @property
    def file(self) -> Path | str | Classifier | None:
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

    @property
    def inapplicable(self) -> dict[str, str]:
        """For each explainer that was asked of it and does not apply, the reason."""
        asked = (explainer for explainer in self.selection.explainers if self.name in explainer.models)
        lacks = {explainer.label: explainer.needs - set(self.first_facts.traits) for explainer in asked}
        return {label: f"needs {described(traits)}" for label, traits in lacks.items() if traits}

    def _named_layers(self, traits: Collection[str] = TRAITS) -> list[tuple[str, str]]:
        """Each explainer's label and its `layer`."""
        return [
            (e.label, e.options["layer"])
            for e in self.selection.all_variants()
            if e.entry.is_builtin and "layer" in e.options and e.applies_to(self.name, traits)
        ]

    def _facts(self, source: ModelSource, weights: object, *, is_untrained: bool = False) -> Facts:
        # Only the traits that an explainer needs, since some take a while to find.
        needs = {need for explainer in self.selection.all_variants() for need in explainer.needs}
        key = digest(
            "facts", asdict(self.request), is_untrained, weights, self._named_layers(), needs, FACTS_REVISION
        )
        # Such code may read any file or setting, and a hub's weights may change: those are always built.
        is_live = isinstance(self.origin.source, Classifier)
        is_foreign = is_live or bool(source_file(self.spec.arch)) or is_transformers(self.spec.arch)
        is_known = not is_foreign and (self.origin.trains or isinstance(self.origin.source, Path))
        if is_known and (stored := self.store.get(key)):
            return Facts(**stored | {"card": Card(**stored["card"])})
        classifier, start = source.build(self.data.trial_images), None
        if not self.has_network:
            return Facts("", "no model", [], classifier.card, [], {}, None, None)
        _refuse_overlapping_regions(classifier, self.place)
        traits, name = sorted(needs - lacking(classifier, needs)), classifier.digest()
        for label, layer in self._named_layers(traits):
            with refusing(f"{self._suite_place}: explainers.{label}.layer, for models.{self.label}"):
                classifier.check_layer(layer)
        if is_foreign:
            name = identity(self.store, name, answers_of(classifier))
        if is_foreign and is_untrained:
            shapes = [(part, [*value.shape]) for part, value in classifier.network.body.state_dict().items()]
            start = identity(self.store, (shapes, sorted(classifier.frozen)), answers_in_training(classifier))
        blocks, description = [*classifier.layers.blocks], describe(classifier)
        facts = Facts(
            name,
            classifier.title,
            traits,
            classifier.card,
            blocks,
            description,
            start,
            classifier.unusual_weights,
        )
        self.store.put(key, vars(facts) | {"card": facts.card.model_dump()})
        return facts


def checked_models(study: Study, store: Store) -> list[Model]:
    """In the suite's order."""
    made: dict[tuple[str, str] | None, Model] = {}
    for origin in study.origins:
        made[origin.model, origin.replicate] = model = Model(origin, study, store, made.get(origin.parent))
        _ = model.first_facts
    models = sorted(made.values(), key=lambda model: list(study.suite.models).index(model.name))
    _refuse_if_idle(models, study.place)
    _refuse_if_overwritten(models, store.folder.parent)
    return models


def _refuse_overlapping_regions(classifier: Classifier, place: str) -> None:
    """With a sigmoid for each channel, the first is often no background, and only its name can tell."""
    card, first = classifier.card, classifier.card.classes[0]
    has_own_sigmoids = card.link == "sigmoid" and classifier.network.output.width > 1
    if card.task == "segmentation" and has_own_sigmoids and first.casefold() != BACKGROUND_AND_FOREGROUND[0]:
        raise Refusal(
            f"{place}: each channel has its own sigmoid, but a mask has one class a pixel. If the first "
            'channel is the background, name it "background" under dataset.classes. If not, wrap the network '
            "in a module that returns one channel, and give that channel's masks."
        )


def _refuse_if_overwritten(models: list[Model], folder: Path) -> None:
    written = {(folder / model.exported_name).resolve() for model in models if model.origin.trains}
    for model in models:
        if model.origin.source in written:
            raise Refusal(
                f"{model.place}: {model.origin.source} is also where this run puts its trained weights. "
                "Name a copy of the file, or choose another --out."
            )


def _refuse_if_idle(models: list[Model], place: str) -> None:
    selection, named = models[0].selection, models[0].suite.explainers

    def used(model: Model) -> list[str]:
        if not selection.metrics:
            return [
                explainer.label
                for explainer in selection.explainers_for(model.name, model.first_facts.traits)
            ]
        kinds = selection.combinations, selection.split_combinations
        return [c.explainer.label for kind in kinds for c in kind(model.name, model.first_facts.traits)]

    if not any(label in named for model in models for label in used(model)):
        needs = "; ".join(f"{e.label} needs {described(e.needs)}" for e in selection.explainers if e.needs)
        raise Refusal(
            f"{place}: explainers: none applies to any model and metric of the suite"
            f"{f' ({needs})' if needs else ''}. Add one that does, such as gradient."
        )
