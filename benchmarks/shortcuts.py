"""Do decisive patches find a planted artefact, and stay quiet without one?

    python benchmarks/shortcuts.py --data ISIC2018 --small --size 64 --epochs 15 --out runs/shortcuts

Each model is a ResNet-18, or with `--small` a network of three layers, that `harness.run` trains on melanoma
against naevus, with an artefact at a random place on all or half of the melanomas, or with none. Whether it
uses the artefact is decided without the harness, by drawing the artefact on naevi. `models.csv` and
`patches.csv` keep the results, and each model's folder its run, so that it is trained only once.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import asdict, dataclass, replace
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

CLASSES = {"MEL": "melanoma", "NV": "naevus"}
KINDS, NONE = ("ink", "ruler", "text"), "none"
MODEL = "model"
CANVAS = 512
TEST_IMAGES_A_CLASS = 150
USED = 0.3
"""A model uses an artefact that turns this share of the naevi that it gets right into melanomas."""
SHOWN = 1 / 3
"""A patch lies on the artefact if it holds this share of it. A ruler is longer than a patch."""


@dataclass(frozen=True)
class Experiment:
    kind: str
    share: float
    seed: int

    @property
    def name(self):
        return f"{self.kind}-{self.share:g}-{self.seed}"


def artefact(kind, size, stream):
    """A transparent layer with one artefact, whose place, angle, size and shade vary."""
    layer, middle = Image.new("RGBA", (CANVAS, CANVAS)), CANVAS // 2
    pen, reach, shade = ImageDraw.Draw(layer), CANVAS * stream.uniform(0.07, 0.09), int(stream.integers(30))
    if kind == "ink":
        for across, down in ((reach, 0), (0, reach)):
            ends = middle - across, middle - down, middle + across, middle + down
            pen.line(ends, (70 + shade, 30 + shade, 130 + shade, 220), 14)
    elif kind == "ruler":
        for tick, x in enumerate(np.linspace(middle - 1.6 * reach, middle + 1.6 * reach, 9)):
            pen.line(
                (x, middle - 16, x, middle + (26 if tick % 4 == 0 else 10)), (shade, shade, shade, 230), 6
            )
    else:
        text, white = "".join(stream.choice(list("ABLR0123456789"), 3)), (255 - shade,) * 3
        pen.text((middle, middle), text, white, ImageFont.load_default(1.2 * reach), "mm", stroke_width=2)
    angle = 0 if kind == "text" else stream.uniform(0, 360)
    layer = layer.rotate(angle, translate=tuple(CANVAS * stream.uniform(-0.38, 0.38, 2)))
    return layer.resize((size, size), Image.Resampling.BOX)


def marked(picture, layer):
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def chosen_images(data, seed):
    """As many naevi as melanomas. The test images are from ISIC's own test set."""
    parts = []
    for part in ("Training", "Test"):
        truth = pd.read_csv(data / f"ISIC2018_Task3_{part}_GroundTruth/ISIC2018_Task3_{part}_GroundTruth.csv")
        count = TEST_IMAGES_A_CLASS if part == "Test" else int(truth[list(CLASSES)].sum().min())
        for column, label in CLASSES.items():
            ids = truth.loc[truth[column] == 1, "image"].sample(count, random_state=seed)
            split = "test" if part == "Test" else np.where(np.arange(count) % 8, "train", "val")
            files = [data / f"ISIC2018_Task3_{part}_Input/{image}.jpg" for image in ids]
            parts.append(pd.DataFrame({"image": ids, "label": label, "split": split, "file": files}))
    return pd.concat(parts).set_index("image")


def planted(experiment, images, size):
    """Each image's picture, and the layers of those that have an artefact."""
    stream, pictures, layers = np.random.default_rng(experiment.seed), {}, {}
    for image, row in images.iterrows():
        pictures[image] = (
            Image.open(row["file"]).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
        )
        if row["label"] == "melanoma" and stream.random() < experiment.share:
            layers[image] = artefact(experiment.kind, size, stream)
            pictures[image] = marked(pictures[image], layers[image])
    return pictures, layers


def small_network():
    from torch import nn

    def stage(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    stages = stage(3, 16), stage(16, 32), stage(32, 32)
    return nn.Sequential(*stages, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, 2))


def run_on(images, pictures, seed, folder, options):
    import harness

    folder.mkdir(exist_ok=True)
    for image, picture in pictures.items():
        picture.save(folder / f"{image}.png", compress_level=1)
    images[["label", "split"]].rename(index=lambda image: f"{image}.png").to_csv(folder / "labels.csv")
    model = {"arch": "resnet18.a1_in1k", "init": str(options.weights or "imagenet"), "learning_rate": 1e-3}
    if options.small:
        model = {"arch": f"{__file__}:small_network", "init": "scratch", "learning_rate": 3e-3}
    suite = {
        "name": "shortcuts",
        "seed": seed,
        "dataset": {"name": "table", "root": folder / "labels.csv", "size": options.size},
        "models": {MODEL: model},
        "training": {"epochs": options.epochs, "augment": not options.small},
        "cohort": {"limit": 2},
        "explainers": ["gradcam"],
        "controls": False,
        "metrics": [],
    }
    with redirect_stderr(StringIO()):
        return harness.run(suite, out=folder / "run", device=options.device)


def naevi_turned(run, naevi, experiment, options):
    """The share of the naevi that the network gets right, and calls melanoma once the artefact is on them."""
    import timm
    import torch
    from safetensors.torch import load_file

    network = small_network() if options.small else timm.create_model("resnet18", num_classes=2)
    model = run.study.models[MODEL]
    network.load_state_dict(load_file(run.folder / f"models/{MODEL}.safetensors"))
    network.eval().to(options.device)

    @torch.no_grad()
    def is_melanoma(pictures):
        inputs = torch.tensor((np.stack(pictures) / 255 - model.mean) / model.std).float().permute(0, 3, 1, 2)
        return (network(inputs.to(options.device)).argmax(1) == 0).cpu().numpy()

    stream = np.random.default_rng([experiment.seed, 1])
    with_artefact = [marked(naevus, artefact(experiment.kind, options.size, stream)) for naevus in naevi]
    return is_melanoma(with_artefact)[~is_melanoma(naevi)].mean()


def located(run, pictures, layers):
    """The run's patches, each with where its picture is found in its image, and its share of the artefact."""
    import cv2

    from harness.evaluation.likeness import appearance

    rows = []
    for row in run.pasted.to_dict("records"):
        image, patch = row["image"], np.asarray(run.maps.patch(MODEL, row["class"], row["image"]))
        errors = cv2.matchTemplate(np.asarray(pictures[image]), patch, cv2.TM_SQDIFF)
        top, left = np.unravel_index(errors.argmin(), errors.shape)
        opacity = np.asarray(layers[image])[..., 3] if image in layers else None
        inside = (
            0 if opacity is None else opacity[top:, left:][: len(patch), : len(patch)].sum() / opacity.sum()
        )
        looks = {f"appearance_{i}": value for i, value in enumerate(appearance(patch / 255))}
        rows.append(
            row | {"top": top, "left": left, "has_artefact": image in layers, "artefact": inside} | looks
        )
    return pd.DataFrame(rows).drop(columns=["dataset", "model", "replicate"])


def perform(options, experiment):
    """One model's row of results, and its patches."""
    began, images = time.perf_counter(), chosen_images(options.data, experiment.seed)
    pictures, layers = planted(experiment, images, options.size)
    naevi = [pictures[image] for image in images.query("split == 'test' and label == 'naevus'").index]
    run = run_on(images, pictures, experiment.seed, options.out / experiment.name, options)
    turned = np.nan if experiment.kind == NONE else naevi_turned(run, naevi, experiment, options)
    patches = located(run, pictures, layers).merge(run.patches[["class", "cluster", "suspect"]])
    suspects = patches[patches["suspect"]]
    on_artefact = (suspects["artefact"] >= SHOWN).groupby([suspects["class"], suspects["cluster"]]).mean()
    result = asdict(experiment) | {
        "accuracy": run.task["accuracy"].item(),
        "turned": turned,
        "uses": turned >= USED,
        "suspect": bool(len(suspects)),
        "points_at_it": bool((on_artefact > 0.5).any()),
        "seconds": time.perf_counter() - began,
    }
    return result, patches.assign(**asdict(experiment))


def summary(models):
    with_artefact, clean = models[models["kind"] != NONE], models[models["kind"] == NONE]
    using = with_artefact[with_artefact["uses"]]
    table = (
        models.assign(found=models["uses"] & models["points_at_it"])
        .groupby(["kind", "share"], sort=False)
        .agg(
            models=("seed", "count"),
            accuracy=("accuracy", "mean"),
            turned=("turned", "mean"),
            use_it=("uses", "sum"),
            found=("found", "sum"),
            suspect=("suspect", "sum"),
        )
    )
    return (
        f"{table.round(2).to_string()}\n"
        f"It points at the artefact in {using['points_at_it'].sum()} of {len(using)} models that use it.\n"
        f"It raises a suspect in {clean['suspect'].sum()} of {len(clean)} models without one."
    )


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True, help="an ISIC 2018 folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--weights", type=Path, help="ImageNet weights of ResNet-18, in place of a download")
    parser.add_argument("--small", action="store_true", help="a small network from scratch, for a CPU")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="models at a time")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument("--shares", nargs="+", type=float, default=[1, 0.5], help="of the melanomas")
    parser.add_argument("--seeds", type=int, default=3, help="models for each kind and share")
    parser.add_argument("--clean", type=int, default=12, help="models without an artefact")
    parser.add_argument("--first-seed", type=int, default=0, help="so that a check can have seeds of its own")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=10)
    return parser.parse_args()


def main():
    options = arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    experiments = [
        *(
            Experiment(k, share, seed)
            for k in options.kinds
            for share in options.shares
            for seed in range(options.seeds)
        ),
        *(Experiment(NONE, 0, seed) for seed in range(options.clean)),
    ]
    experiments = [
        replace(experiment, seed=options.first_seed + number)
        for number, experiment in enumerate(sorted(experiments, key=lambda experiment: experiment.seed))
    ]
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // options.jobs)))
    models, patches = [], []
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for model, own in pool.map(partial(perform, options), experiments):
            models.append(model)
            patches.append(own)
            # After every model, so that a run that is cut short leaves what it has.
            pd.DataFrame(models).to_csv(options.out / "models.csv", index=False)
            pd.concat(patches).to_csv(options.out / "patches.csv", index=False, float_format="%.4g")
    print(summary(pd.DataFrame(models)))


if __name__ == "__main__":
    main()
