"""Every public name is documented, and every example in a docstring runs."""

import doctest
import inspect
import runpy
from contextlib import ExitStack
from importlib import import_module
from unittest import mock

import pytest

import harness
from tests.examples import REGISTRIES, ROOT, readers_variables

REFERENCE = runpy.run_path(str(ROOT / "docs/reference.py"))
WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("adapters", "harness", "model_zoo", "reports")
    for file in sorted((ROOT / package).rglob("*.py"))
    if ">>>" in file.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])
    with ExitStack() as stack:
        for registry in REGISTRIES.values():
            stack.enter_context(mock.patch.object(registry, "_entries", dict(registry._entries)))
        result = doctest.testmod(import_module(name), extraglobs={"harness": harness, **readers_variables()})
    assert (result.failed, result.attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("name", "value"), list(REFERENCE["public_names"]()), ids=lambda x: x if isinstance(x, str) else ""
)
def test_a_public_name_has_its_arguments_result_and_an_example(name, value):
    text = inspect.getdoc(value)
    assert "Example:" in text
    if not (isinstance(value, type) and issubclass(value, Exception)):
        assert [p for p in inspect.signature(value).parameters if f"{p}:" not in text] == []
    if inspect.isfunction(value) and inspect.signature(value).return_annotation is not None:
        assert "Returns:" in text


def test_the_reference_has_all_that_harness_exports_and_is_up_to_date():
    assert set(harness.__all__) - {"quantus"} == set(REFERENCE["PUBLIC"]["harness"])
    assert REFERENCE["page"]() == REFERENCE["PAGE"].read_text(encoding="utf-8"), "run `make docs`"
