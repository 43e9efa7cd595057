"""The registry of explainers."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from torch import Tensor

from adapters.cost import Cost
from adapters.ledger import FROM_FILE
from adapters.options import OptionError, defaults, resolve_options
from adapters.registry import Entry, Registry
from model_zoo.inspection.traits import TRAITS
from model_zoo.spelling import require_among, suggestion

Kind = Literal["post_hoc", "inherent", "control"]
Needs = Collection[str] | Callable[..., Collection[str]]
F = TypeVar("F", bound=Callable[..., Any])

SIGNS: dict[str, Callable[[Tensor], Tensor]] = {"positive": Tensor.relu, "absolute": Tensor.abs}
"""What `sign:` may do to any explainer's map, after its channels are summed."""


@dataclass(frozen=True, kw_only=True)
class Explainer(Entry):
    tag: str
    kind: Kind
    needs: Needs
    """Traits of the model, or a function of the options that gives them."""
    one_image: bool
    """Whether it wants a probe of one image at a time."""
    cost: Cost | Callable[..., Cost | None] | None
    """Of a map, or a function of the probe and the options that gives it. Without it, `plan` times a map."""
    from_file: Callable[..., str] | None
    """For maps that are read, not made: from an image id and the options to a hash of the file."""
    reference: str

    def resolve(self, given: Mapping[str, Any], beside: Iterable[str] = ()) -> dict[str, Any]:
        """All its options, checked, with `sign` if that changes anything."""
        own, sign = self.split(given)
        if sign not in ("signed", *SIGNS):
            raise OptionError("sign", f'"{sign}" is unknown. {suggestion(sign, ["signed", *SIGNS])}')
        return resolve_options(self.function, own, [*beside, "sign"]) | (
            {"sign": sign} if sign in SIGNS else {}
        )

    def split(self, options: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """The function's own options, and the sign."""
        own = dict(options)
        return own, "signed" if "sign" in defaults(self.function) else str(own.pop("sign", "signed"))

    def sources(self, options: Mapping[str, Any]) -> set[str]:
        """What stands for its own part in a map's account."""
        file = FROM_FILE + json.dumps([self.name, options], default=str)
        return {self.name, file} if self.from_file else {self.name}

    def needs_with(self, options: Mapping[str, Any]) -> set[str]:
        return set(self.needs(**self.split(options)[0]) if callable(self.needs) else self.needs)

    def cost_of(self, probe: Any, options: Mapping[str, Any]) -> Cost | None:
        return self.cost(probe, **self.split(options)[0]) if callable(self.cost) else self.cost


EXPLAINERS: Registry[Explainer] = Registry("explainer", "harness.explainers")


def register(
    name: str,
    *,
    tag: str | None = None,
    kind: Kind = "post_hoc",
    needs: Needs = (),
    one_image: bool = False,
    cost: Cost | Callable[..., Cost | None] | None = None,
    from_file: Callable[..., str] | None = None,
    reference: str = "",
    revision: int = 1,
) -> Callable[[F], F]:
    """Make a function of a probe an explainer. `tag` is its short name in a leaderboard's cells."""
    require_among(get_args(Kind), kind)
    require_among(TRAITS, *() if callable(needs) else needs)

    def decorate(function: F) -> F:
        explainer = Explainer(
            name=name, function=function, revision=revision, tag=tag or name, kind=kind, needs=needs,
            one_image=one_image, cost=cost, from_file=from_file, reference=reference,
        )  # fmt: skip
        EXPLAINERS.add(explainer)
        return function

    return decorate
