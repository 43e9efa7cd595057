"""How to build a classifier, small enough to send to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.refusal import refusing
from harness.store import file_digest
from model_zoo import Classifier, Request, initial_classifier, stored_classifier
from model_zoo.building import SCRATCH
from model_zoo.python_files import source_digest


@dataclass(frozen=True)
class Blueprint:
    place: str
    request: Request
    source: "Blueprint | str | Path | None"
    to_train: bool
    """Whether the source's weights get a new head."""
    files: Mapping[Path, str]
    """The user's files with the `content_of` each, which the keys of results stand for."""

    def build(self) -> Classifier:
        with refusing(self.place):
            classifier = self._build()
            for file, content in self.files.items():
                if not file.is_file() or content_of(file) != content:
                    raise ValueError(
                        f"{file} has changed since the run began. Run again to use it as it is now; "
                        "what was finished is kept."
                    )
        return classifier

    def _build(self) -> Classifier:
        if isinstance(self.source, Blueprint):
            return initial_classifier(self.request, self.source.build().weights())
        if self.to_train:
            return initial_classifier(self.request, self.source or SCRATCH)
        return stored_classifier(self.request, self.source)


def content_of(file: Path) -> str:
    return source_digest(file) if file.suffix.lower() == ".py" else file_digest(file)
