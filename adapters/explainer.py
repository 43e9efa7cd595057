"""The registry of explainers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from adapters.cost import Cost
from adapters.registry import Entry, Registry
from model_zoo.classifier import Trait
from model_zoo.spelling import require_among

Kind = Literal["post_hoc", "inherent", "control"]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class Explainer(Entry):
    tag: str
    kind: Kind
    needs: frozenset[str]
    cost: Cost | Callable[..., Cost] | None
    """Of one map, or a function of the probe and the options that gives it. Without it, `plan` times a map."""
    reference: str

    def cost_of(self, probe: Any, options: dict[str, Any]) -> Cost | None:
        return self.cost(probe, **options) if callable(self.cost) else self.cost

    def applies_to(self, traits: Collection[str]) -> bool:
        return self.needs <= set(traits)


EXPLAINERS: Registry[Explainer] = Registry("explainer", "harness.explainers")


def register(
    name: str,
    *,
    tag: str | None = None,
    kind: Kind = "post_hoc",
    needs: Collection[Trait] = (),
    cost: Cost | Callable[..., Cost] | None = None,
    reference: str = "",
    revision: int = 1,
) -> Callable[[F], F]:
    """Make a function of a probe an explainer. `tag` is its short name in a leaderboard's cells."""
    require_among(get_args(Kind), kind)
    require_among(get_args(Trait), *needs)

    def decorate(function: F) -> F:
        explainer = Explainer(
            name=name, function=function, revision=revision, tag=tag or name, kind=kind,
            needs=frozenset(needs), cost=cost, reference=reference,
        )  # fmt: skip
        EXPLAINERS.add(explainer)
        return function

    return decorate
