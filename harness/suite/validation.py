"""Check a mapping against the schema, and say the first thing that is wrong with it."""

from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.refusal import Refusal
from harness.suite.schema import TRAINING_KEYS, Suite
from model_zoo.spelling import suggestion


def validate(content: dict[str, Any], place: str) -> Suite:
    try:
        return Suite.model_validate(content)
    except ValidationError as failure:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise _refusal(error, place) from None


def refuse_unknown_keys(layer: dict[str, Any], place: str) -> None:
    """For a part of a suite, which may lack what a whole one needs."""
    try:
        Suite.model_validate(layer)
    except ValidationError as failure:
        for error in failure.errors():
            if error["type"] == "extra_forbidden":
                raise _refusal(error, place) from None


def refuse_idle_training_keys(suite: Suite, layer: dict[str, Any], place: str) -> None:
    """Those that `layer` gives to a model that does not train."""
    models = layer.get("models")
    for name, model in suite.models.items():
        given = models.get(name) if isinstance(models, dict) else None
        if not model.init and isinstance(given, dict) and (keys := [k for k in given if k in TRAINING_KEYS]):
            raise Refusal(
                f"{place}: models.{name}.{keys[0]}: this model does not train. "
                "Remove the key, or give its start as `init` in place of `weights`."
            )


def _refusal(error: ErrorDetails, place: str) -> Refusal:
    path = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
    return Refusal(": ".join(filter(None, [place, path, _explain(error)])))


def _explain(error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            *section, key = error["loc"]
            return f"unknown key. {suggestion(key, _keys_of(section))}"
        case "literal_error":
            valid = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f'"{error["input"]}" is unknown. {suggestion(error["input"], valid)}'
        case "missing":
            return "this key is missing. Add it."
        case "too_short":
            return "this is empty. Name at least one."
        case "value_error":
            return f"{error['ctx']['error']}."
        case "model_type" | "dict_type":
            return f"expected a mapping of keys to values, not {error['input']!r}."
        case "tuple_type":
            return f"expected a list, such as [a, b], not {error['input']!r}."
    return f"{error['msg']}, not {error['input']!r}."


def _keys_of(section: Sequence[str | int]) -> list[str]:
    schema: Any = Suite
    for part in section:
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
        schema = schema.model_fields[part].annotation if is_model else get_args(schema)[-1]
    return [*schema.model_fields, *(() if section else ("extends", "quick"))]
