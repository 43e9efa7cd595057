"""Find the manual's examples, and follow them as a reader would, on less data."""

import json
import re
import shlex
import tomllib
from pathlib import Path
from typing import NamedTuple

import torch
import yaml
from markdown_it import MarkdownIt
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import harness
from adapters import EXPLAINERS
from harness.cli import app
from harness.data import DATASETS
from harness.metrics import METRICS
from harness.study.choosing import selection_of
from harness.study.plugins import plugged_in
from harness.suite.loading import load_suite
from harness.suite.standard import with_standard
from model_zoo.seeding import seeded_globally
from reports import Run

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("docs/**/*.ipynb")])
REGISTRIES = {registry.group: registry for registry in (EXPLAINERS, METRICS, DATASETS)}
SMALLER = {"dataset.size": 32, "patches": False, "cohort": {"select": "all", "limit": 2}}
TINIER = {"resnet18": "test_resnet", "bcos_resnet18": "test_resnet"}
AROUND_A_FRAGMENT = {
    "dataset": {"name": "folder", "root": "images", "classes": ["benign", "malignant"]},
    "models": {"mine": {"arch": "net.py:build"}},
    "explainers": ["gradient"],
    "metrics": ["sparseness"],
}


class Block(NamedTuple):
    language: str
    code: str

    @property
    def file(self):
        """The name in its first line, under which the reader saves it."""
        named = re.match(r"# ([\w-]+\.(?:py|yaml))\n", self.code)
        return named[1] if named else "images.csv" if self.language == "csv" else None


def cells(page):
    """Each one's kind and text. A Markdown page is one cell."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".md":
        return [("markdown", text)]
    return [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]


def blocks(page):
    for kind, text in cells(page):
        if kind == "code":
            yield Block("python", text)
        else:
            found = (token for token in MarkdownIt().parse(text) if token.type in ("fence", "code_block"))
            yield from (Block(token.info.strip(), token.content) for token in found)


def inline(page, kind):
    """The tokens of this kind in running text and tables."""
    parser = MarkdownIt().enable("table")
    lines = (token for cell, text in cells(page) if cell == "markdown" for token in parser.parse(text))
    return [token for line in lines for token in line.children or () if token.type == kind]


def needs_more_than_this_machine(suite, options):
    """A download, a GPU or a cluster."""
    sources = [source for model in suite.models.values() for source in (model.init, model.weights) if source]
    return (
        bool(DATASETS[suite.dataset.name].source or DATASETS[suite.dataset.name].archives)
        or Path("downloads").resolve() in Path(suite.dataset.root or "").parents
        or any(str(source).startswith(("imagenet", "hf-hub:")) for source in sources)
        or any(options.get(option) for option in ("device", "workers", "scheduler"))
    )


def on_less_data(command, archs=TINIER):
    """`run` or `plan`. The suite is checked as it stands; what cannot run here yields the demo's run."""

    def smaller(source, **options):
        settings = options.get("set", ())
        suite = load_suite(source, quick=options.get("quick", False), settings=settings)
        with plugged_in(suite, "suite"):
            selection_of(with_standard(suite, has_masks=True), "suite")
            if needs_more_than_this_machine(suite, options):
                return Run("runs/demo")
        changes = SMALLER | ({"dataset.images": 24} if suite.dataset.name == "phantoms" else {})
        if len(suite.dataset.shape) == 3 or suite.dataset.shape[0] != suite.dataset.shape[1]:
            changes["dataset.size"] = [16 * side // min(suite.dataset.shape) for side in suite.dataset.shape]
        for name, model in suite.models.items():
            if model.init:
                changes[f"models.{name}"] = {"epochs": 1, "arch": archs.get(model.arch, model.arch)}
        result = command(source, **options | {"set": [*_as_texts(settings), *_as_texts(changes)]})
        if isinstance(result, Run):
            assert result.failures.empty, result.failures["status"].iloc[0]
        return result

    return smaller


def _as_texts(settings):
    if isinstance(settings, dict):
        return [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return settings


def readers_variables():
    """What examples in Python take their reader to have: a trained network, and twelve images for it."""
    labels, masks = torch.arange(12) % 2, torch.zeros(12, 16, 16, dtype=torch.bool)
    with seeded_globally(0):
        images = 0.4 * torch.rand(12, 3, 16, 16)
        for index, label in enumerate(labels):
            masks[index, index // 2 : index // 2 + 7, 4:11] = True
            images[index, label] += 0.6 * masks[index]
        layers = nn.Conv2d(3, 8, 3, 1, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU()
        network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
    normalised, optimiser = (images - 0.5) / 0.25, torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(20):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(torch.cat([images, normalised])), labels.repeat(2)).backward()
        optimiser.step()
    suite = {
        "name": "small",
        "dataset": {"name": "phantoms", "size": 32, "images": 30},
        "models": {"net": {"arch": "test_resnet", "init": "scratch", "epochs": 1}},
        "cohort": {"select": "all", "limit": 4},
        "explainers": ["gradient"],
        "metrics": ["sparseness"],
    }
    return {
        "network": network.eval(), "images": images, "labels": labels, "masks": masks, "suite": suite,
        "patients": torch.arange(12) // 2, "MEAN": 0.5, "STD": 0.25,
        "loader": DataLoader(TensorDataset(normalised, labels), 6),
    }  # fmt: skip


class Reader:
    """Follows one page in the working folder. There is a method for each language."""

    def __init__(self, page):
        self.blocks, self.variables = list(blocks(page)), {"__name__": "example", **readers_variables()}

    def follow(self):
        for block in self.blocks:
            if block.file:
                Path(block.file).write_text(block.code, encoding="utf-8")
        for block in self.blocks:
            getattr(self, block.language or "text")(block)

    def _is_used(self, block, language):
        return block.file and any(block.file in b.code for b in self.blocks if b.language == language)

    def text(self, block):
        """Output, or a folder's layout. Code must name its language."""
        assert not re.search(
            r"^(\$ |harness |python |pip |make |import |from \S+ import|\w+: [\[{])", block.code, re.M
        )

    def python(self, block):
        if not self._is_used(block, "yaml"):
            exec(compile(block.code, "<example>", "exec"), self.variables)

    def pycon(self, block):
        """A docstring's example, which tests/test_docstrings.py runs."""
        assert block.code.startswith(">>> ")

    def yaml(self, block):
        if not block.file:
            suite = yaml.safe_load(block.code)
            harness.run(suite if "extends" in suite else AROUND_A_FRAGMENT | suite)
        elif not self._is_used(block, "bash"):
            harness.run(block.file)

    def csv(self, block):
        assert self._is_used(block, "yaml")

    def toml(self, block):
        for group, points in tomllib.loads(block.code)["project"]["entry-points"].items():
            assert group in REGISTRIES
            assert all(
                any(re.search(rf'\(\s*"{name}"', other.code) for other in self.blocks) for name in points
            )

    def latex(self, block):
        for command, name in re.findall(r"\\(input|bibliography)\{(.*?)\}", block.code):
            assert Path("runs/demo", name).with_suffix(".tex" if command == "input" else ".bib").is_file()

    def bash(self, block):
        for line in block.code.replace("\\\n", " ").splitlines():
            for command in line.split(" && "):
                if words := shlex.split(command, comments=True):
                    _shell(words)


def _shell(words):
    """Our own commands run. Those that install or download are checked."""
    match words:
        case ["python", "-m", "venv", _] | ["source", ".venv/bin/activate"] | ["apt-get", "install", *_]:
            pass
        case ["python", "-m", *command]:
            _shell(command)
        case ["harness", "fetch", dataset]:
            assert DATASETS[dataset].archives
        case ["harness", *arguments]:
            assert app(arguments, exit_on_error=False) == 0
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(encoding="utf-8")
        case ["pip", "install", *arguments]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
            assert arguments[-1] in [".", *(f".[{extra}]" for extra in project["optional-dependencies"])]
        case ["pytest", *arguments]:
            assert all((ROOT / path).exists() for path in arguments if "/" in path)
        case _:
            raise AssertionError(f"Teach tests/examples.py to check: {shlex.join(words)}")
