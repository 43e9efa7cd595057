"""A study's models: checked before any training, and built only when there is work for them."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from adapters.passes import check_layer
from harness.refusal import Refusal, refusing
from harness.store import Store, digest, file_digest
from harness.study import Study
from harness.work.blueprint import Blueprint, content_of
from harness.work.training import Train
from model_zoo import Card, Classifier, Request
from model_zoo.architectures.lookup import source_file
from model_zoo.building import IMAGENET, IMAGENET_CONVERTED, SCRATCH
from model_zoo.inspection.traits import TRAITS, described, lacking
from model_zoo.training import recipes
from model_zoo.weights.files import read_card
from reports import file_name

FACTS_REVISION = 3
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
        return self._facts(self._checked, start, self._named_layers())

    @cached_property
    def _source(self) -> str | None:
        """A file's hash, or a name such as imagenet."""
        source = self.origin.source
        return self._user_files[source] if isinstance(source, Path) else source

    @cached_property
    def facts(self) -> Facts:
        return (
            self._facts(self.finished.build, file_digest(self.weights_file))
            if self.origin.trains
            else self.first_facts
        )

    @cached_property
    def fingerprint(self) -> str:
        """Of all that decides the finished classifier's outputs."""
        return digest(self.facts.digest, self.study.suite.arithmetic)

    @cached_property
    def key(self) -> str:
        """Of the finished weights: their rows, recipe and parent."""
        if not self.origin.trains:
            return self.first_facts.digest
        data = [self.study.content(split) for split in ("train", "val")]
        # A fresh head's draws may differ between machines, so the start is named here, not hashed.
        start = self.parent.key if self.parent else self._source
        arch = self.first_facts.digest if source_file(self.spec.arch) else self.spec.arch
        card = self.first_facts.card.model_dump(exclude={"seen"})
        settings = self.recipe.settings | self.study.suite.model_dump(
            include={"arithmetic"}, exclude_defaults=True
        )
        return digest(arch, card, self.request.seed, start, data, settings, recipes.REVISION)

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
        classifier = self.untrained.build()
        traits = self._traits(classifier)
        for label, layer in self._named_layers(traits):
            with refusing(f"{self.study.place}: explainers.{label}.layer, for models.{self.name}"):
                check_layer(classifier, layer)
        return classifier

    def _named_layers(self, traits: Collection[str] = TRAITS) -> list[tuple[str, str]]:
        """Each explainer's label and its `layer`, unless tracing found that."""
        traced = {None, "features", "middle"} - self.request.layers.keys()
        return [
            (e.label, e.options["layer"])
            for e in self.study.grid.all_variants()
            if e.entry.is_builtin and e.options.get("layer") not in traced and e.applies_to(self.name, traits)
        ]

    @property
    def _needs(self) -> set[str]:
        return {need for explainer in self.study.grid.all_variants() for need in explainer.needs}

    def _traits(self, classifier: Classifier) -> list[str]:
        """Of those that an explainer of the study needs, since some take a while to find."""
        return sorted(self._needs - lacking(classifier, self._needs))

    def _facts(self, build: Callable[[], Classifier], *inputs: object) -> Facts:
        key = digest("facts", asdict(self.request), self.origin.trains, inputs, self._needs, FACTS_REVISION)
        # A user's function may read any file, and a hub's weights may change: those are always built.
        is_known = not source_file(self.spec.arch) and (
            self.origin.trains or isinstance(self.origin.source, Path)
        )
        if is_known and (stored := self.store.get(key)):
            return Facts(**stored | {"card": Card(**stored["card"])})
        classifier = build()
        facts = Facts(
            classifier.digest(),
            classifier.title,
            self._traits(classifier),
            classifier.card,
            [*classifier.layers.blocks],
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
