"""Quantus's metric classes by name: `method: quantus.Name` in a suite."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

from adapters.options import OptionError, defaults, resolve_options
from harness.quantus.corrections import REFUSED, require_offered
from harness.quantus.loops import require_quantus
from model_zoo.spelling import suggestion

PREFIX = "quantus."
FUNCTION_MODULES = ("similarity", "perturb", "normalise", "norm", "loss", "complexity")


def quantus_classes() -> dict[str, type]:
    """Each metric class of Quantus by its name in a suite."""
    require_quantus()
    import quantus

    classes = (value for value in vars(quantus).values() if inspect.isclass(value))
    return {PREFIX + cls.__name__: cls for cls in classes if quantus.Metric in cls.__mro__[1:]}


def quantus_name_of(built_in: str) -> str | None:
    """The name in a suite of the Quantus class that a built-in metric is named after, if it is offered."""
    names = (name for name, cls in quantus_classes().items() if cls.__name__ not in REFUSED)
    return next((name for name in names if name.lower() == PREFIX + built_in.replace("_", "")), None)


def build_quantus_metric(name: str, given: Mapping[str, Any], beside: Iterable[str] = ()) -> Any:
    """The object of this class with these keyword arguments, whose names and plain types are checked."""
    classes = quantus_classes()
    if name not in classes:
        raise ValueError(f'unknown metric "{name}". {suggestion(name, classes)}')
    cls = classes[name]
    require_offered(cls)
    # A class that is another's former name passes all its arguments on.
    constructor = next(filter(defaults, (vars(base).get("__init__", len) for base in cls.__mro__)))
    known, options = defaults(constructor), {"disable_warnings": True, **given}
    for option, value in given.items():
        if option not in known:
            raise OptionError(option, f"unknown option. {suggestion(option, [*known, *beside])}")
        if option.endswith("_func") and isinstance(value, str):
            options[option] = _function(option, value)
        elif isinstance(known[option], int | float):  # Quantus's other annotations are too narrow.
            options[option] = resolve_options(constructor, {option: value})[option]
    try:
        return cls(**options)
    except Exception as error:
        raise ValueError(f"Quantus refuses these options: {type(error).__name__}: {error}") from error


def _function(option: str, name: str) -> Callable[..., Any]:
    """One of Quantus's own functions, which YAML can only name."""
    modules = [import_module(f"quantus.functions.{kind}_func") for kind in FUNCTION_MODULES]
    functions = {
        key: function
        for module in modules
        for key, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__
    }
    if name not in functions:
        raise OptionError(option, f'Quantus has no function "{name}". {suggestion(name, functions)}')
    return functions[name]
