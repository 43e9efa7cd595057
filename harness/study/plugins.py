"""The files under `plugins:`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from adapters import EXPLAINERS, Explainer
from harness.data import DATASETS
from harness.metrics import METRICS, Metric
from harness.refusal import refusing
from harness.suite import Suite
from model_zoo.architectures.lookup import source_file
from model_zoo.python_files import MODULE_PREFIX, import_file, neighbours_importable


def own_entries() -> list[Explainer | Metric]:
    """The explainers and metrics that the calling program has registered, and no file of the suite."""
    loaded: list[Explainer | Metric] = [*EXPLAINERS.loaded(), *METRICS.loaded()]
    return [e for e in loaded if not e.is_builtin and not e.function.__module__.startswith(MODULE_PREFIX)]


@contextmanager
def plugged_in(suite: Suite, place: str, entries: Sequence[Explainer | Metric] = ()) -> Iterator[None]:
    """What the files register is known inside the block, and to no other suite.

    A worker also gives the driver's `own_entries`.
    """
    with ExitStack() as stack:
        for registry in (EXPLAINERS, METRICS, DATASETS):
            stack.enter_context(registry.forgetting(MODULE_PREFIX))
        for entry in entries:
            if isinstance(entry, Explainer):
                EXPLAINERS.add(entry)
            else:
                METRICS.add(entry)
        networks = filter(None, (source_file(model.arch) for model in suite.models.values()))
        stack.enter_context(neighbours_importable([*suite.plugins, *networks]))
        with refusing(f"{place}: plugins"):
            for file in dict.fromkeys(suite.plugins):
                import_file(file)
        yield
