"""How to build a classifier, small enough to send to a worker."""

from dataclasses import dataclass
from pathlib import Path

from harness.refusal import refusing
from model_zoo import Classifier, Request, initial_classifier, stored_classifier
from model_zoo.building import SCRATCH


@dataclass(frozen=True)
class Blueprint:
    place: str
    request: Request
    source: "Blueprint | str | Path | None"
    to_train: bool
    """Whether the source's weights get a new head."""

    def build(self) -> Classifier:
        source = self.source
        with refusing(self.place):
            if isinstance(source, Blueprint):
                return initial_classifier(self.request, source.build().weights())
            if self.to_train:
                return initial_classifier(self.request, source or SCRATCH)
            return stored_classifier(self.request, source)
