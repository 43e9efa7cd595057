"""Models of `transformers` from a folder, against their own processor and forward pass."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import harness

CLASSES = ["naevus", "melanoma", "keratosis"]  # Not in sorted order.
PROCESSORS = {
    "stretched": lambda: transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}),
    "by a share": lambda: transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.875),
    "cropped": lambda: transformers.BitImageProcessorPil(size={"shortest_edge": 37}, crop_size=32),
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stream = np.random.default_rng(0)
    for index, name in enumerate(CLASSES):
        (tmp_path / "images" / name).mkdir(parents=True)
        pixels = stream.integers(0, 255, (50 + 7 * index, 61, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "images" / name / f"{name}.png")
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32, image_size=32,
        patch_size=8, initializer_range=0.2, id2label=dict(enumerate(CLASSES)),
    )  # fmt: skip
    network = transformers.ViTForImageClassification(config).eval()
    network.save_pretrained("model")
    suite = {
        "dataset": {"name": "folder", "root": "images"},
        "cohort": {"select": "all"},
        "models": {"vit": {"arch": "model"}},
        "explainers": ["gradcam", "attention_relevance"],
        "metrics": ["sparseness"],
    }
    return network, suite


@pytest.mark.parametrize("way", PROCESSORS)
def test_a_folder_gives_its_own_pipelines_probabilities(way, study):
    (network, suite), processor = study, PROCESSORS[way]()
    processor.save_pretrained("model")
    run = harness.run(suite, out="run")
    for _, row in run.predictions.iterrows():
        pixels = processor(Image.open(f"images/{row['image']}/{row['image']}.png"), return_tensors="pt")
        expected = network(**pixels).logits.softmax(1)[0].tolist()
        assert [row[f"p_{name}"] for name in CLASSES] == pytest.approx(expected, abs=1e-5)
    assert {"gradcam", "attention_relevance"} <= set(run.scores["explainer"])
    assert run.failures.empty


def test_what_would_be_read_wrongly_is_refused(study):
    network, suite = study
    transformers.MobileViTImageProcessorPil(size={"shortest_edge": 36}, crop_size=32).save_pretrained("model")
    with pytest.raises(harness.Refusal, match="does more than resize"):  # It swaps red and blue.
        harness.plan(suite)
    PROCESSORS["stretched"]().save_pretrained("model")
    with pytest.raises(harness.Refusal, match="naevus, melanoma, keratosis, in that order"):
        harness.plan(suite, set={"dataset.classes": sorted(CLASSES)})
    network.vit.save_pretrained("model")
    with pytest.raises(harness.Refusal, match="no trained head"):
        harness.plan(suite)
