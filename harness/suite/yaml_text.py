"""YAML as a suite may use it: plain data, no key twice, and of bounded size."""

import re
from pathlib import Path
from typing import Any

import yaml

from harness.refusal import Refusal

MOST_BYTES = 2**20
MOST_VALUES = 100_000
DEEPEST = 32


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f'"{key.value}" is given twice', problem_mark=key.start_mark
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# As in YAML 1.2: classes called no and yes stay names, 010 is not eight, and 1e-3 is a number.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def read_yaml(file: Path) -> Any:
    if file.stat().st_size > MOST_BYTES:
        raise Refusal(f"{file}: larger than {MOST_BYTES // 2**20} MiB, so it is not a suite.")
    return parse_yaml(file.read_bytes(), str(file))


def parse_yaml(text: str | bytes, place: str) -> Any:
    try:
        # Counted before any value is built, since merge keys copy what they refer to.
        _count(yaml.compose(text, _Loader), place)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        pasted = "\N{NO-BREAK SPACE}".encode() in (text if isinstance(text, bytes) else text.encode())
        hint = " The file holds no-break spaces: replace them with plain ones." * pasted
        raise Refusal(f"{place}{line}: not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise Refusal(f"{place}: not readable as text. Save it as UTF-8.") from error
    except (ValueError, LookupError, AttributeError) as error:
        raise Refusal(f"{place}: not valid YAML: a value is too long, or does not fit its !!tag.") from error
    except RecursionError as error:
        raise Refusal(f"{place}: nested more than {DEEPEST} levels deep.") from error


def _count(root: yaml.Node | None, place: str) -> None:
    level, total, characters = [root] if root else [], 0, 0
    for _ in range(DEEPEST):
        below: list[Any] = []
        for node in level:
            if isinstance(node, yaml.CollectionNode):
                below += (
                    node.value
                    if isinstance(node, yaml.SequenceNode)
                    else [n for pair in node.value for n in pair]
                )
            else:
                characters += len(node.value)
            if characters > MOST_BYTES:
                raise Refusal(f"{place}: expands to more than {MOST_BYTES // 2**20} MiB. Check its aliases.")
            if total + len(below) > MOST_VALUES:
                raise Refusal(f"{place}: expands to more than {MOST_VALUES:,} values. Check its aliases.")
        level, total = below, total + len(below)
    if level:
        raise Refusal(f"{place}: nested more than {DEEPEST} levels deep. Check its aliases.")
