"""Does the map depend on the class?"""

from functools import partial

import numpy as np
import torch

from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.similarity import prepared


def _other_class(case: Case) -> int:
    others = [number for number in range(len(case.model.card.classes)) if number != case.target]
    return int(np.random.RandomState(case.seed("other class")).choice(others))


@register_metric(
    "random_logit", family="Randomisation", better="lower", title="Rand. Logit", uses=(),
    work=lambda *_: Workload(maps=1), reference="Sixt et al. 2020",
    across_models="value", quantus_values="redefined",
    differs=[
        "The other class is one of the classifier's, drawn for each image: Quantus assumes 1,000.",
        "SSIM is in two dimensions, not over the flattened map.",
    ],
)  # fmt: skip
def random_logit(case: Case, *, abs: bool = False, normalise: bool = True) -> float:
    """SSIM of the map and that of another class, each divided by its largest magnitude."""
    from skimage.metrics import structural_similarity

    map_, probe, target = case.map, case.probe, _other_class(case)
    other = partial(probe.beside, probe.images, torch.full_like(probe.targets, target), probe.seeds)
    both = torch.stack([map_, case.explain(case.shared("other class", other))[0]])
    maps = prepared(both, abs=abs, normalise=normalise).cpu().numpy()
    span = np.ptp(maps)  # Two equal constants have none.
    return float(structural_similarity(*maps, data_range=span)) if span else 1.0
