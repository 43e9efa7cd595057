"""Where the store keeps one model's maps, and how long each took."""

import json
from collections.abc import Iterable
from pathlib import Path

from adapters import EXPLAINERS
from adapters.ledger import BACKGROUND, FROM_FILE
from harness.cells import ChosenExplainer
from harness.members import Member, Members
from harness.models import Model
from harness.store import digest
from harness.work.unit import Explained


class MapFiles:
    """A map's key holds the version of every explainer that it came from, which only computing it shows."""

    def __init__(self, model: Model, members: Members) -> None:
        self.model, self.members, self.store = model, members, model.store

    def path(self, explainer: ChosenExplainer, member: Member) -> Path:
        """Where today's explainers' map is, if there is one. Its name is the map's key."""
        sources, _ = self.store.get(self._slot(explainer, member)) or ([], None)
        return self.store.file(
            "maps", digest(self._slot(explainer, member), self.versions(sources, member)), ".npy"
        )

    def seconds(self, explainer: ChosenExplainer, member: Member) -> float:
        return self.store.get(self._slot(explainer, member))[1]

    def keep(self, explainer: ChosenExplainer, result: Explained) -> Path:
        assert result.map is not None
        self.store.put(self._slot(explainer, result.member), (result.sources, result.seconds))
        self.store.put_array(path := self.path(explainer, result.member), result.map)
        return path

    def versions(self, sources: Iterable[str], member: Member | None = None) -> dict[str, str | None]:
        """Today's version of each explainer, of the background, and of the image's maps in files."""
        return {source: self._version(source, member) for source in sources}

    def _version(self, source: str, member: Member | None) -> str | None:
        try:
            if source.startswith(FROM_FILE):
                name, options = json.loads(source.removeprefix(FROM_FILE))
                file_of = EXPLAINERS[name].from_file
                options = EXPLAINERS[name].resolve(options)
                return file_of(member.image, **options) if file_of and member else None
            return self.members.background_digest if source == BACKGROUND else EXPLAINERS[source].version
        except ValueError:  # No longer registered.
            return None

    def _slot(self, explainer: ChosenExplainer, member: Member) -> str:
        return digest(
            "map of", self.model.fingerprint, member.pixels, member.target, member.seed, explainer.key
        )
