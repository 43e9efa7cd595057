"""Remove and retrain: is there less left to learn without what the maps rank first?"""

from collections.abc import Mapping
from statistics import fmean
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from adapters.baselines import Baseline, draws_of
from adapters.options import OptionError
from harness.metrics.metric import Workload, register_metric
from harness.metrics.removal import HIDDEN_SHARE
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import Percent

Percents = Annotated[list[Percent], Field(min_length=1), AfterValidator(lambda given: sorted(set(given)))]


def _one_baseline(options: dict[str, Any], _size: int) -> None:
    if draws_of(options["baseline"]) > 1:
        raise OptionError("baseline", "a model retrains on one. Name a single baseline, with one draw.")


@register_metric(
    "roar", family="Faithfulness", better="higher", title="ROAR", chance=0.0, uses=(), per="cell",
    check=_one_baseline, work=lambda *_: Workload(maps=1),
    axes=(HIDDEN_SHARE, "Balanced accuracy after retraining"), reference="Hooker et al. 2019",
    across_models="value",
)  # fmt: skip
def roar(
    accuracies: Mapping[str, list[float]],
    *,
    percents: Percents = [10, 30, 50, 70, 90],  # noqa: B006
    baseline: Baseline = "mean",
) -> Score:
    """Mean balanced accuracy when retrained without random pixels, less that without the map's top ones."""
    x = [percent / 100 for percent in percents]
    gaps = [random - own for random, own in zip(accuracies["random"], accuracies["map"], strict=True)]
    return Score(fmean(gaps), curves=[Curve.of(name, x, curve) for name, curve in accuracies.items()])
