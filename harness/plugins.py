"""The files under `plugins:`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from adapters import EXPLAINERS
from harness.data import DATASETS
from harness.metrics import METRICS
from harness.refusal import refusing
from harness.suite import Suite
from model_zoo.architectures import source_file
from model_zoo.python_files import MODULE_PREFIX, import_file, neighbours_importable


@contextmanager
def plugged_in(suite: Suite, place: str) -> Iterator[None]:
    """What the files register is known inside the block, and to no other suite."""
    with ExitStack() as stack:
        for registry in (EXPLAINERS, METRICS, DATASETS):
            stack.enter_context(registry.forgetting(MODULE_PREFIX))
        networks = filter(None, (source_file(model.arch) for model in suite.models.values()))
        stack.enter_context(neighbours_importable([*suite.plugins, *networks]))
        with refusing(f"{place}: plugins"):
            for file in dict.fromkeys(suite.plugins):
                import_file(file)
        yield
