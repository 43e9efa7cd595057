"""A suite without an end is refused at once."""

import pytest

from harness import Refusal
from harness.suite import load_suite


def doubling(first, each):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {each.replace('*', f'*a{n}')}\n" for n in range(30)
    )


@pytest.mark.parametrize(
    "text",
    [
        "a: &a [*a]",
        "a: &a {<<: *a}",
        doubling("[x]", "[*, *]"),
        doubling("{x: 1}", "{<<: [*, *]}"),
        f"name: &a {'x' * 10_000}\nseed: [{'*a, ' * 1000}]",
        "[" * 40 + "]" * 40,
    ],
    ids=["itself", "merged into itself", "lists", "merges", "a long text", "brackets"],
)
def test_aliases_and_nesting_are_bounded(project, text):
    with pytest.raises(Refusal, match=r"^\S*bomb.yaml: (expands to|nested) more than"):
        load_suite(project.write("bomb.yaml", text))
    with pytest.raises(Refusal, match=r"^--set seed: (expands to|nested) more than"):
        load_suite(project.suite, settings=[f"seed={text}"])


@pytest.mark.parametrize(
    ("parent", "circle"),
    [
        ("a.yaml", "a.yaml → a.yaml"),
        ("sub/../a.yaml", "a.yaml → a.yaml"),
        ("b.yaml", "a.yaml → b.yaml → a.yaml"),
    ],
)
def test_a_suite_that_extends_itself_is_refused(project, parent, circle):
    (project.folder / "sub").mkdir()
    project.write("b.yaml", "extends: a.yaml")
    with pytest.raises(Refusal, match=rf"extends itself \({circle}\)"):
        load_suite(project.write("a.yaml", f"extends: {parent}"))
