"""What a user gets from `pip install`."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from zipfile import ZipFile

import yaml

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
TYPED = ["adapters", "harness", "model_zoo", "reports"]
PACKAGES = [*TYPED, "suites"]
SOURCES = [
    file
    for package in PACKAGES
    for file in (ROOT / package).rglob("*")
    if file.is_file() and "__pycache__" not in file.parts and not file.name.startswith(".")
]


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(tmp_path):
    for folder in [*PACKAGES, "tests", "benchmarks", "docs"]:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)
    with ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        names = set(wheel.namelist())
    shipped = {name for name in names if ".dist-info/" not in name}
    assert shipped == {file.relative_to(ROOT).as_posix() for file in SOURCES}
    assert {f"{package}/py.typed" for package in TYPED} <= shipped
    assert any(name.endswith("/LICENSE") for name in names)


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_the_dependencies_are_what_the_code_imports():
    modules = {name.split(".")[0] for f in SOURCES if f.suffix == ".py" for name in imported_modules(f)}
    providers = packages_distributions()
    imported = {
        name.lower().replace("_", "-").removesuffix("-headless")
        for module in modules - {*PACKAGES, *sys.stdlib_module_names}
        for name in providers[module]
    }
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in PROJECT["dependencies"]}
    assert imported - declared <= {
        "pydantic-core",
        "transformers",
    }  # Pydantic pins one; the other is an extra.
    assert declared - imported == {"cryptography", "pylibjpeg"}  # Dask and pydicom import them.


def test_the_citation_and_the_changelog_have_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_bytes())
    assert (citation["version"], citation["license"]) == (PROJECT["version"], PROJECT["license"])
    assert f"## {PROJECT['version']}" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").splitlines()
