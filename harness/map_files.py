"""One model's maps of the cohort, computed once and kept in the store."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adapters import EXPLAINERS, Probe
from adapters.probe import BACKGROUND
from harness.cells import ChosenExplainer
from harness.members import Member, Members
from harness.metrics.case import finite
from harness.metrics.score import Score
from harness.models import Model
from harness.store import digest
from reports import replacing


class MapFiles:
    """A map's key holds the version of every explainer that it came from, which only computing it shows."""

    def __init__(self, model: Model, members: Members) -> None:
        self.model, self.members, self.store = model, members, model.store
        self._failures: dict[tuple[str, Member], Score] = {}

    def file(self, explainer: ChosenExplainer, member: Member) -> Path | None:
        """Its name is the map's key. None if there is no whole map from today's explainers."""
        sources = self.store.get(self._slot(explainer, member))
        try:
            file = self._path(explainer, member, sources or [explainer.entry.name])
            np.load(file, mmap_mode="r")
        except (OSError, ValueError, EOFError):
            return None
        return file

    def failure(self, explainer: ChosenExplainer, member: Member) -> Score:
        return self._failures[explainer.key, member]

    def compute(self, explainer: ChosenExplainer, batch: Sequence[Member], probe: Probe) -> None:
        """An explainer that fails costs only the images on which it does."""
        name, options = explainer.entry.name, explainer.options
        try:
            with probe.accounting() as account:
                maps = finite(probe.explain(name, **options))
        except Exception as error:
            if len(batch) == 1:
                self._failures[explainer.key, batch[0]] = Score.failed(error)
                return
        else:
            self._keep(explainer, batch, maps, sorted(account.sources))
            return
        for index, member in enumerate(batch):
            self.compute(explainer, [member], probe.single(index))

    def read(self, file: Path) -> Tensor:
        return torch.from_numpy(np.load(file)).to(self.model.study.machine.device)

    def _keep(
        self, explainer: ChosenExplainer, batch: Sequence[Member], maps: Tensor, sources: list[str]
    ) -> None:
        for member, map_ in zip(batch, maps.cpu().numpy(), strict=True):
            self.store.put(self._slot(explainer, member), sources)
            with replacing(self._path(explainer, member, sources)) as temporary, temporary.open("wb") as file:
                np.save(file, map_)

    def _slot(self, explainer: ChosenExplainer, member: Member) -> str:
        precision, entry = self.model.study.suite.precision, explainer.entry
        file = entry.from_file and entry.from_file(member.image, **entry.split(explainer.options)[0])
        image = member.pixels, member.target, member.seed
        return digest("map", self.model.facts.digest, image, precision, explainer.key, file)

    def versions(self, sources: Iterable[str]) -> dict[str, str | None]:
        """Today's version of each explainer, and of the background."""
        return {source: self._version(source) for source in sources}

    def _version(self, source: str) -> str | None:
        try:
            return self.members.background_digest if source == BACKGROUND else EXPLAINERS[source].version
        except ValueError:  # No longer registered.
            return None

    def _path(self, explainer: ChosenExplainer, member: Member, sources: Iterable[str]) -> Path:
        return self.store.file("maps", digest(self._slot(explainer, member), self.versions(sources)), ".npy")
