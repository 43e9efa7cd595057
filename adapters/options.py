"""A registered function's keyword arguments are its suite options."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from model_zoo.shapes import Size, is_volume
from model_zoo.spelling import suggestion

REQUIRED = inspect.Parameter.empty


class OptionError(ValueError):
    """An option that a function does not take, lacks, or cannot use."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


@dataclass(frozen=True)
class OnVolumes:
    """In an option's `Annotated`: its default for volumes, or a function of their size that gives it."""

    default: Any


def suited_to(size: Size, function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options, with those defaults that are others for images of this size."""
    own = {
        name: mark.default(size) if callable(mark.default) else mark.default
        for name, parameter in (_parameters(function).items() if is_volume(size) else ())
        for mark in getattr(parameter.annotation, "__metadata__", ())
        if isinstance(mark, OnVolumes)
    }
    return own | dict(given)


def defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Each option with its default, or `REQUIRED`."""
    return {name: p.default for name, p in _parameters(function).items() if p.kind is not p.VAR_KEYWORD}


def resolve_options(
    function: Callable[..., Any], given: Mapping[str, Any], beside: Iterable[str] = ()
) -> dict[str, Any]:
    """The given options, checked against the function's annotations, with the defaults of the rest.

    `beside` are the keys that may stand next to the options, for the hint on a misspelling.
    """
    known = defaults(function)
    takes_any = len(known) < len(_parameters(function))
    for name in given:
        if name not in known and not takes_any:
            raise OptionError(name, f"unknown option. {suggestion(name, [*known, *beside])}")
    for name, default in known.items():
        if default is REQUIRED and name not in given:
            raise OptionError(name, "this option has no default. Give it a value.")
    return known | {name: _checked(function, name, value) for name, value in given.items()}


def _checked(function: Callable[..., Any], name: str, value: Any) -> Any:
    parameter = _parameters(function).get(name)
    if parameter is None or parameter.annotation is REQUIRED or value is parameter.default:
        return value
    try:
        return _validator(function, name).validate_python([value])[0]
    except ValidationError as error:
        faults = error.errors()
        if faults[0]["type"] == "value_error":
            raise OptionError(name, str(faults[0]["ctx"]["error"])) from error
        expected = ", or ".join(dict.fromkeys(fault["msg"].removeprefix("Input ") for fault in faults))
        raise OptionError(name, f"{expected}, not {value!r}.") from error


@cache
def _validator(function: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    annotation: Any = _parameters(function)[name].annotation
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, inspect.unwrap(function).__globals__)
        except NameError:  # Imported only for type checkers.
            annotation = Any
    # Inside a list, since pydantic takes no config for a bare dataclass or model.
    return TypeAdapter(
        list[annotation],
        config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True),
    )


@cache
def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    _, *rest = inspect.signature(function).parameters.values()
    return {p.name: p for p in rest if p.kind is not p.VAR_POSITIONAL}
