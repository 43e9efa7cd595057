"""Agreement: do two explainers mark the same pixels?"""

from torch import Tensor

from adapters import Undefined
from harness.metrics.case import Case
from harness.metrics.maps import Percent, Signs, chances, rank_profile, similarities
from harness.metrics.metric import Workload, register_metric
from harness.metrics.score import Score


@register_metric(
    "agreement", title="Agreement", family="Agreement", better="higher", chance=0.0, uses=(), per="pair",
    workload=lambda *_: Workload(), across_models="value", needs_model=False,
    meaning="How alike two explainers' maps of the same image are.",
)  # fmt: skip
def agreement(case: Case, *, top: Percent = 25, maps: Signs = "signed") -> Score:
    """How alike two explainers' maps are, by Spearman's correlation and the overlap of their top pixels."""

    def of(side: Case) -> Tensor:
        key = "profile", side.explainer, repr(side.options), top, maps
        return case.shared(key, lambda: rank_profile(side.map, [top], maps))

    assert case.other is not None
    try:
        values = similarities(of(case), of(case.other), [top])
    except Undefined as reason:
        return Score.failed(reason)._replace(parts=dict.fromkeys(chances([top])))
    return Score(values["spearman"], parts=values)
