"""Every example of the manual runs, or is checked where it needs a download, a GPU or a cluster."""

import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from unittest.mock import MagicMock

import matplotlib.pyplot as plt
import numpy as np
import pytest
import timm
import torch
from cyclopts import CoercionError, MissingArgumentError
from monai.networks.nets import UNet
from PIL import Image
from torchvision.transforms.functional import normalize

import harness
from harness import api
from harness.cli import app
from harness.data.loaders.phantoms import phantom, solid_phantom
from model_zoo.architectures.lookup import Shape, find_architecture
from tests.conftest import TINY_NETWORK
from tests.examples import AROUND_A_FRAGMENT, PAGES, REGISTRIES, ROOT, Reader, blocks, inline, on_less_data
from tests.harness.data.volumes import write_nifti

DOCS = ROOT / "docs"
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def save_trained_resnet(pixels, labels, file):
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=2)
    batch = torch.stack([torch.tensor(image) for image in pixels]).permute(0, 3, 1, 2) / 255
    batch = normalize(batch, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    optimiser = torch.optim.Adam(model.fc.parameters(), 0.01)
    with torch.no_grad():
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.momentum = 1
        model(batch)
        features = model.eval().forward_features(batch)
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model.forward_head(features), labels).backward()
        optimiser.step()
    torch.save({"state_dict": model.state_dict(), "epoch": 25}, file)


def save_scans_and_unet():
    torch.manual_seed(0)
    volumes, masks = zip(*(solid_phantom(n, 0, (16, 24, 16)) for n in range(4)), strict=True)
    scans, labels = (
        torch.tensor(np.stack(volumes)).movedim(-1, 1).float(),
        torch.tensor(np.stack(masks)).long(),
    )
    labels[:, :, 12:] *= 2
    for n, (scan, label) in enumerate(zip(scans, labels, strict=True)):
        write_nifti(Path(f"scans/images/{n}.nii.gz"), scan[0].numpy())
        write_nifti(Path(f"scans/labels/{n}.nii.gz"), label.byte().numpy())
    network = UNet(3, 1, 3, channels=(8, 16, 32), strides=(2, 2))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(15):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network((scans - scans.mean()) / scans.std()), labels).backward()
        optimiser.step()
    torch.save(network.state_dict(), "unet.pt")
    torch.save(find_architecture("cnn3d").build(Shape(1, 1)).state_dict(), "volume.pt")


def save_blank(_chart, paths):
    """Figures take longer than these runs, and other tests draw them."""
    for path in paths:
        path.touch()


@pytest.fixture(scope="module")
def belongings(tmp_path_factory):
    """A folder with all that the manual takes its reader to have."""
    with chdir(folder := tmp_path_factory.mktemp("reader")), pytest.MonkeyPatch.context() as patch:
        pixels = [phantom(n, n % 2, 32)[0] for n in range(16)]
        files = {
            f"images/{('benign', 'malignant')[n % 2]}/{n}_1.png": image for n, image in enumerate(pixels)
        }
        files |= {"img/001.png": pixels[0], "img/002.dcm": pixels[1], "masks/001.png": phantom(0, 0, 32)[1]}
        for name, image in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(name, "PNG")
        save_trained_resnet(pixels, torch.arange(16) % 2, "best.pt")
        save_scans_and_unet()
        Path("net.py").write_text(f"{TINY_NETWORK}\nbuild = lambda: tiny(2)\n", encoding="utf-8")
        shutil.copytree(ROOT / "tests/formats/1/run", "runs/isic")
        patch.setattr("reports.render.drawing.save", save_blank)
        on_less_data(api.run, archs={})("demo")
    return folder


@pytest.fixture
def at_home(belongings, monkeypatch):
    """In the reader's folder."""
    monkeypatch.chdir(belongings)
    monkeypatch.setattr("reports.render.drawing.save", save_blank)
    with ExitStack() as stack:
        for registry in REGISTRIES.values():
            stack.enter_context(registry.forgetting("example"))
            stack.enter_context(registry.forgetting("my_package"))
        yield


@every_page
def test_the_examples_work_as_they_stand(page, at_home, monkeypatch):
    for name in ("run", "plan"):
        smaller = on_less_data(getattr(api, name))
        monkeypatch.setattr(api, name, smaller)
        monkeypatch.setattr(harness, name, smaller)
    monkeypatch.setattr("harness.execution.allocator.keep_freed_memory", lambda: None)
    monkeypatch.setattr(plt, "show", plt.close)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", MagicMock())
    Reader(page).follow()


@every_page
def test_commands_in_the_text_parse(page):
    for token in inline(page, "code_inline"):
        if command := re.fullmatch(r"(?:python -m )?harness ([a-z].*)", token.content):
            has_placeholder = re.search(r" [A-Z]+\b", command[1])
            with suppress(MissingArgumentError, *[CoercionError] * bool(has_placeholder)):
                app.parse_args(shlex.split(command[1]), exit_on_error=False)


@every_page
def test_links_lead_somewhere(page):
    for token in inline(page, "link_open"):
        if "://" not in token.attrs["href"]:
            name, _, anchor = token.attrs["href"].partition("#")
            target = page.parent / name if name else page
            assert target.exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_a_checkpoint_is_read_as_it_was_trained_and_a_wrong_class_order_is_refused(at_home):
    (suite,) = (block for block in blocks(DOCS / "own-model.md") if block.file == "mine.yaml")
    Path("mine.yaml").write_text(suite.code, encoding="utf-8")
    smaller = {"dataset.size": 32, "cohort.limit": 2, "explainers": ["gradient"]}
    run = harness.run("mine.yaml", set=smaller)
    assert run.task["accuracy"].item() == 1
    assert run.scores.query("explainer == 'gradient'")["value"].count() == 2 * 3
    assert "Table 1" in Path("runs/mine/leaderboard.md").read_text(encoding="utf-8")
    for classes, message in [(False, "which logit is which class"), (["malignant", "benign"], "chance")]:
        with pytest.raises(harness.Refusal, match=message):
            harness.run("mine.yaml", set=smaller | {"dataset.classes": classes})


def test_the_plugins_work_from_the_entry_points_of_a_package(at_home, tmp_path, monkeypatch):
    package, metadata = tmp_path / "my_package", tmp_path / "my_package-1.dist-info"
    for folder in (package, metadata):
        folder.mkdir()
    (metadata / "METADATA").write_text("Name: my_package\nVersion: 1", encoding="utf-8")
    for block in blocks(DOCS / "plugins.md"):
        if block.language == "python":
            (package / block.file).write_text(block.code, encoding="utf-8")
        elif block.language == "toml":
            groups = tomllib.loads(block.code)["project"]["entry-points"].items()
            text = "".join(
                f"[{g}]\n{name} = {value}\n" for g, points in groups for name, value in points.items()
            )
            (metadata / "entry_points.txt").write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    run, theirs = on_less_data(api.run), {"explainers": ["my_occlusion"], "metrics": ["peak_inside"]}

    on_phantoms = {"dataset": {"name": "phantoms"}, "models": {"m": {"arch": "net.py:tiny"}}}
    scores = run(theirs | on_phantoms, out=tmp_path / "phantoms").scores
    assert scores.query("explainer == 'my_occlusion'")["value"].isin([0, 1]).tolist() == [True, True]

    on_clinic = AROUND_A_FRAGMENT | {"dataset": {"name": "clinic", "root": "images"}}
    assert set(run(on_clinic, out=tmp_path / "clinic").images["group"]) == {str(n) for n in range(16)}


def test_the_notebook_stores_no_outputs():
    assert not any(
        cell.get("outputs") for cell in json.loads((DOCS / "python-api.ipynb").read_bytes())["cells"]
    )


@pytest.mark.parametrize("file", [DOCS / "explainers.md", DOCS / "metrics.md"], ids=lambda file: file.stem)
def test_the_generated_tables_are_those_of_the_registries(file):
    generator = runpy.run_path(str(DOCS / "tables.py"))
    assert generator["page"](file) == file.read_text(encoding="utf-8"), "run `make docs`"
