"""How to build a classifier, small enough to send to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from harness.refusal import refusing
from model_zoo import Classifier, Request, initial_classifier, stored_classifier
from model_zoo.building import SCRATCH
from model_zoo.devices import on_device
from model_zoo.python_files import code_digest
from model_zoo.seeding import CPU
from reports.publishing import file_digest


@dataclass(frozen=True)
class ModelSource:
    place: str
    request: Request
    source: "ModelSource | Classifier | str | Path | None"
    to_train: bool
    """Whether the source's weights get a new head."""
    files: Mapping[Path, str]
    """The user's files with the `content_of` each, which the keys of results stand for."""

    def build(self, images: Tensor, device: torch.device = CPU, timed_batch: int = 0) -> Classifier:
        """Tried on these images of the data set. See `on_device`."""
        if isinstance(self.source, Classifier):
            return self.source
        with refusing(self.place):
            classifier = on_device(self._build(images), device, timed_batch)
            for file, content in self.files.items():
                if not file.is_file() or content_of(file) != content:
                    raise ValueError(
                        f"{file} has changed since the run began. Run again to use it as it is now; "
                        "what was finished is kept."
                    )
        return classifier

    def _build(self, images: Tensor) -> Classifier:
        assert not isinstance(self.source, Classifier)
        if isinstance(self.source, ModelSource):
            return initial_classifier(self.request, self.source.build(images).weights(), images)
        if self.to_train:
            return initial_classifier(self.request, self.source or SCRATCH, images)
        return stored_classifier(self.request, self.source, images)


def content_of(file: Path) -> str:
    return code_digest(file) if file.suffix.lower() == ".py" else file_digest(file)
