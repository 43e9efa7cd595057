from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import datasets, models, transforms

import harness


def test_a_checkpoint_gives_the_probabilities_of_its_own_test_script(tmp_path):
    random = np.random.default_rng(0)
    for number in range(12):
        noise = Image.fromarray(random.integers(256, size=(*random.integers(30, 90, 2), 3), dtype=np.uint8))
        mode, suffix = [("RGB", "jpg"), ("L", "jpg"), ("RGBA", "png"), ("P", "png")][number % 4]
        (folder := tmp_path / "test" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        noise.convert(mode).save(folder / f"{number}.{suffix}")
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    steps = [transforms.Resize(37), transforms.CenterCrop(32), transforms.ToTensor(), normalise]
    test = datasets.ImageFolder(tmp_path / "test", transforms.Compose(steps))
    torch.manual_seed(0)
    network = models.resnet18(num_classes=3).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    with torch.no_grad():
        expected = network(torch.stack([image for image, _ in test])).softmax(1)

    suite = {
        "name": "own",
        "dataset": {"name": "folder", "root": tmp_path, "size": 32, "crop": "32/37", "classes": test.classes},
        "models": {"mine": {"arch": "resnet18", "weights": str(tmp_path / "weights.pt")}},
        "cohort": {"select": "all", "limit": 1},
        "explainers": ["centre"],
        "metrics": ["sparseness"],
        "controls": False,
    }
    predictions = harness.run(suite, out=tmp_path / "run").predictions.set_index("image")
    names = [Path(file).stem for file, _ in test.samples]
    np.testing.assert_allclose(predictions.loc[names, ["p_a", "p_b", "p_c"]], expected, atol=1e-5)
