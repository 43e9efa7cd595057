"""The registry of explainers."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from torch import Tensor

from adapters.cost import Cost
from adapters.options import OptionError, defaults, resolve_options
from adapters.provenance import FROM_FILE
from adapters.registry import Entry, Registry
from model_zoo.inspection.traits import TRAITS
from model_zoo.spelling import require_among, suggestion

Kind = Literal["post_hoc", "inherent", "control"]
Claim = Literal["signed", "positive", "magnitude"]
Sign = Literal["signed", "positive", "absolute"]
Needs = Collection[str] | Callable[..., Collection[str]]
F = TypeVar("F", bound=Callable[..., Any])

SIGNS: dict[str, Callable[[Tensor], Tensor]] = {"positive": Tensor.relu, "absolute": Tensor.abs}
"""What `sign:` may do to any explainer's map, after its channels are summed."""
CLAIMS: dict[str, Claim] = {"signed": "signed", "positive": "positive", "absolute": "magnitude"}
"""What a signed map claims under each `sign:`."""
ROUNDING = 1e-5


@dataclass(frozen=True, kw_only=True)
class Explainer(Entry):
    title: str
    """Its one name in reports."""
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
    claims: Claim | Callable[..., Claim | None] | None
    """What its values stand for, or a function of the options that gives that. None if it does not say."""
    hides_pixels: bool | Callable[..., bool]
    """Whether it makes its map by hiding pixels, as faithfulness metrics do, or a function of the options."""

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

    def claim_with(self, options: Mapping[str, Any]) -> Claim | None:
        own, sign = self.split(self.resolve(options))
        return _under_sign(self.claims(**own) if callable(self.claims) else self.claims, sign)

    def hides_pixels_with(self, options: Mapping[str, Any]) -> bool:
        own = self.split(self.resolve(options))[0]
        return self.hides_pixels(**own) if callable(self.hides_pixels) else self.hides_pixels

    def unusual_sign(self, options: Mapping[str, Any]) -> str | None:
        """The `sign:` of these options, unless it is the explainer's default."""
        sign = options.get("sign")
        return (
            sign if sign in get_args(Sign) and sign != defaults(self.function).get("sign", "signed") else None
        )

    def cost_of(self, probe: Any, options: Mapping[str, Any]) -> Cost | None:
        return self.cost(probe, **self.split(options)[0]) if callable(self.cost) else self.cost


EXPLAINERS: Registry[Explainer] = Registry("explainer", "harness.explainers")


def _under_sign(claim: Claim | None, sign: str) -> Claim | None:
    """`sign:` changes nothing in a map that has no negative values."""
    return CLAIMS[sign] if sign in SIGNS and claim in ("signed", None) else claim


def claim_of(map_: Tensor, explainer: str, options: Mapping[str, Any]) -> Claim:
    """What a map's values stand for. `explainer` need not be registered, as for a finished map.

    A map that declares nothing is `signed` if it has negative values. Otherwise it is read as any heat map
    is, as evidence for the class: `positive`.

    Raises:
        ValueError: If the map has negative values that its explainer's claim rules out.
    """
    entry = next((entry for entry in EXPLAINERS.loaded() if entry.name == explainer), None)
    claim = entry.claim_with(options) if entry else _under_sign(None, options.get("sign", "signed"))
    has_negatives = bool(map_.min() < -ROUNDING * map_.abs().max())
    if has_negatives and claim not in ("signed", None):
        raise ValueError(
            f'{explainer} claims "{claim}", but its map has negative values. Declare it "signed".'
        )
    return claim or ("signed" if has_negatives else "positive")


def register(
    name: str,
    *,
    title: str | None = None,
    meaning: str = "",
    tag: str | None = None,
    kind: Kind = "post_hoc",
    needs: Needs = (),
    claims: Claim | Callable[..., Claim | None] | None = None,
    hides_pixels: bool | Callable[..., bool] = False,
    one_image: bool = False,
    cost: Cost | Callable[..., Cost | None] | None = None,
    from_file: Callable[..., str] | None = None,
    reference: str = "",
    revision: int = 1,
) -> Callable[[F], F]:
    """Make a function an explainer that suites can name.

    The function gets a `Probe` and returns a map for each image. Its keyword arguments are its options.

    Args:
        name: Its name in a suite.
        title: Its name in reports. By default, the name.
        meaning: One plain sentence that tells a clinician what its map shows. By default, the first line of
            the function's docstring.
        tag: Its abbreviation, where a printed table has no room for the title. By default, the name.
        kind: `post_hoc`, `inherent` for a model's own explanation, or `control` if it ignores the model.
        needs: The traits that a model must have, such as `feature_map`.
        claims: What its values stand for: `signed` evidence for and against the class, only the `positive`
            part of that, or its `magnitude`. By default, `signed` for a map with negative values and
            `positive` for any other.
        hides_pixels: Whether it makes its map by hiding pixels, which gives it a lead in metrics that do too.
        one_image: Whether it wants a probe of one image at a time.
        cost: The passes that a map takes. Without it, `plan` times a map.
        from_file: For maps that are read, not made: from an image id and the options to a hash of the file.
        reference: The publication that defines it.
        revision: Raise it to have stored maps made again.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        >>> @register("squared_gradient", tag="G²", claims="magnitude")
        ... def squared_gradient(probe):
        ...     return probe.gradient**2
        >>> EXPLAINERS["squared_gradient"].claim_with({})
        'magnitude'
    """
    require_among(get_args(Kind), kind)
    require_among(get_args(Claim), *() if claims is None or callable(claims) else [claims])
    require_among(TRAITS, *() if callable(needs) else needs)

    def decorate(function: F) -> F:
        explainer = Explainer(
            name=name, function=function, revision=revision, tag=tag or name, kind=kind, needs=needs,
            claims=claims, hides_pixels=hides_pixels, one_image=one_image, cost=cost, from_file=from_file,
            reference=reference, title=title or name, meaning=meaning,
        )  # fmt: skip
        EXPLAINERS.add(explainer)
        return function

    return decorate
