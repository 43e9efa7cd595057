"""Write api.md from the docstrings of the public names: `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parent / "api.md"
PUBLIC = {
    "harness": [
        "classifier", "explain", "score", "evaluate", "plot", "run", "plan", "Refusal",
        "register_metric", "Case", "Undefined", "register_dataset",
    ],
    "harness.quantus": ["explain_func", "metric"],
    "harness.metrics": ["Score", "Curve"],
    "harness.data": ["Listing", "read_sheet"],
    "adapters": ["register", "Probe"],
    "adapters.baselines": ["averaged"],
    "reports": ["Run", "write_reports", "print_leaderboard", "plot_maps"],
}  # fmt: skip
OPENING = """# API reference

Written from the docstrings by `make docs`. In the examples, `network` is a small classifier, `images` are
twelve of 16 px with their `labels` and `masks`, and `suite` is a small suite.
"""


def public_names() -> Iterator[tuple[str, Any]]:
    for module, names in PUBLIC.items():
        yield from ((f"{module}.{name}", getattr(import_module(module), name)) for name in names)


def _call(name: str, function: Any) -> str:
    """Without annotations, which the arguments' descriptions replace."""
    if isinstance(function, type) and issubclass(function, Exception):
        return name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return name + str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _markdown(docstring: str) -> Iterator[str]:
    text, *sections = re.split(r"^(Args|Attributes|Returns|Raises|Example):\n", docstring, flags=re.M)
    yield text.strip()
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Example":
            yield f"```pycon\n{body}\n```"
        elif title == "Returns":
            yield f"**Returns:** {body}"
        else:
            items = re.sub(r"^([*\w]+):", r"- `\1`:", body, flags=re.M)
            yield f"**{title}:**\n\n" + re.sub(r"^    ", "  ", items, flags=re.M)


def _members(cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if not name.startswith("_") and (is_method or hasattr(member, "fget") or hasattr(member, "func")):
            shown = _call(name, getattr(cls, name)) if is_method else name
            if summary := (inspect.getdoc(getattr(cls, name)) or "").partition("\n")[0]:
                yield f"- `{shown}`: {summary}"


def page() -> str:
    parts = [OPENING.strip()]
    for name, value in public_names():
        parts += [
            f"## {name}",
            f"`{_call(name.rpartition('.')[2], value)}`",
            *_markdown(inspect.getdoc(value) or ""),
        ]
        if isinstance(value, type) and (members := list(_members(value))):
            parts.append("**Members:**\n\n" + "\n".join(members))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
