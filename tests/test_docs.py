"""The manual's examples, run as they stand."""

import re
import runpy
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import normalize

import harness
from harness.data.loaders.phantoms import phantom

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def save_examples(tmp_path, monkeypatch):
    """Write a page's code blocks that begin with their file's name into the working folder."""
    monkeypatch.chdir(tmp_path)

    def save(page):
        for name, code in re.findall(
            r"```\w+\n# (\S+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S
        ):
            Path(name).write_text(code, encoding="utf-8")

    return save


def test_from_a_checkpoint_and_a_folder_to_a_leaderboard(save_examples):
    save_examples("own-model.md")
    pixels = [phantom(n, n % 2, 64)[0] for n in range(16)]
    for n, image in enumerate(pixels):
        folder = Path("images", ("benign", "malignant")[n % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{n}.png")
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=2)
    batch = torch.stack([torch.tensor(image) for image in pixels]).permute(0, 3, 1, 2) / 255
    batch = normalize(batch, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(25):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), torch.arange(16) % 2).backward()
        optimiser.step()
    torch.save({"state_dict": model.state_dict(), "epoch": 25}, "best.pt")

    smaller = {"dataset.size": 64, "cohort.limit": 2}
    assert harness.plan("mine.yaml", set=smaller).steps
    run = harness.run("mine.yaml", set=smaller)
    assert run.task["accuracy"].item() == 1
    assert run.scores.query("explainer == 'gradient'")["value"].count() == 2 * 4
    assert "Table 1" in Path("runs/mine/leaderboard.md").read_text(encoding="utf-8")
    for classes, message in [(False, "which logit is which class"), (["malignant", "benign"], "chance")]:
        with pytest.raises(harness.Refusal, match=message):
            harness.run("mine.yaml", set=smaller | {"dataset.classes": classes})


def test_the_plugins_appear_in_the_demos_leaderboard(save_examples):
    save_examples("plugins.md")
    smaller = {
        "dataset": {"size": 32, "images": 60},
        "training.epochs": 1,
        "cohort": {"select": "all", "limit": 1},
    }
    run = harness.run("more.yaml", set=smaller)
    assert run.failures.empty
    assert run.scores.query("explainer == 'my_occlusion' and metric == 'peak_inside'")["value"].count() == 2


@pytest.mark.parametrize("file", [DOCS / "explainers.md", DOCS / "metrics.md"], ids=lambda file: file.stem)
def test_the_generated_tables_are_those_of_the_registries(file):
    generator = runpy.run_path(str(DOCS / "tables.py"))
    assert generator["page"](file) == file.read_text(encoding="utf-8"), "run `make docs`"
