"""From scans to maps that lie on them."""

import json
import pickle
import tracemalloc

import nibabel
import numpy as np
import pytest
import torch
from monai import data, transforms
from nibabel.affines import apply_affine
from nibabel.processing import resample_from_to
from pytest import approx
from torch import nn

import harness
from harness.evaluation import arrays
from harness.study.gathering import gather
from reports import placement
from reports.anonymous import anonymised
from reports.placement import Placement
from tests.harness.data.volumes import OBLIQUE, STRAIGHT, scan, write_nifti, write_series

NETWORK = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    features = nn.Conv3d(1, 4, 3, 2), nn.ReLU(), nn.AdaptiveMaxPool3d(1)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(4, 2))
"""
STORED = {"flipped": (STRAIGHT, "LPI"), "permuted": (STRAIGHT, "SLA"), "oblique": (OBLIQUE, "PIR")}
LOADING = [transforms.LoadImaged(["image", "mask"], ensure_channel_first=True)]


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])


@pytest.fixture
def network():
    exec(NETWORK, names := {})
    return names["build"]()


@pytest.fixture
def items(tmp_path):
    """Scans with their masks, each stored in another way."""
    return [
        {
            "image": write_nifti(tmp_path / f"{name}.nii.gz", scan(seed)[0], *way),
            "mask": write_nifti(tmp_path / f"{name}_mask.nii.gz", scan(seed)[1], *way),
            "label": seed % 2,
        }
        for seed, (name, way) in enumerate(STORED.items())
    ]


def centre_in_millimetres(image, threshold):
    return apply_affine(image.affine, np.argwhere(image.get_fdata() > threshold).mean(0))


def assert_lies_on(saved, scanned):
    """The map is the brightness that the model saw, and the finding is far brighter than all else."""
    assert saved.shape == scanned.shape
    assert saved.affine == approx(scanned.affine, abs=1e-3)
    found, finding = saved.get_fdata() > 0.5, scanned.get_fdata() > 500
    assert (found & finding).sum() / (found | finding).sum() > 0.7
    assert centre_in_millimetres(saved, 0.5) == approx(centre_in_millimetres(scanned, 500), abs=0.6)


@pytest.fixture
def run_on(project, items):
    write_series(project.folder / "series", scan(3)[0], OBLIQUE)
    rows = [f"{item['image']},{item['label']},{item['mask']}" for item in items]
    project.write("scans.csv", "\n".join(["image,label,mask", *rows, "series,1,"]))
    project.write("net.py", NETWORK)

    def run_on(**keys):
        suite = {
            "name": "scans",
            "dataset": {"name": "table", "root": "scans.csv", "classes": ["0", "1"], **keys},
            "models": {"net": {"arch": "net.py:build"}},
            "cohort": {"select": "all"},
            "explainers": ["mine"],
            "controls": False,
            "patches": False,
            "metrics": ["pointing_game"],
        }
        project.write("suite.yaml", json.dumps(suite))
        return project.run(project.plugin("return probe.images[:, 0]"))

    return run_on


@pytest.mark.parametrize(
    "keys",
    [
        {"size": [30, 13, 21]},
        {"size": [40, 21, 17], "spacing": 1, "orientation": "ILP"},
    ],
)
def test_a_saved_map_lies_on_its_scan(run_on, tmp_path, keys):
    run = run_on(intensity={"low": 0, "high": 1200}, **keys)
    saved = {file.name: nibabel.load(file) for file in run.folder.glob("maps/net/mine/*.nii.gz")}
    for name in STORED:
        assert_lies_on(saved[f"{name}.nii.gz"], nibabel.load(tmp_path / f"{name}.nii.gz"))
    as_converted = write_nifti(tmp_path / "converted.nii", scan(3)[0], OBLIQUE, "LPS")
    assert_lies_on(saved["series.nii.gz"], nibabel.load(as_converted))
    assert run.scores["value"].dropna().tolist() == [1, 1, 1]
    assert run.maps.placement("oblique").axes == keys.get("orientation", "RAS")
    assert run.maps.scan("oblique")[run.maps.scan_mask("oblique")].mean() > 200
    assert "values 0 to 1200 as 0 to 1" in run.info["dataset"]["preparation"]
    anonymous = anonymised(run).maps
    assert [anonymous.scan("oblique"), anonymous.scan_mask("oblique"), anonymous.placement("oblique")] == [
        None
    ] * 3


def test_a_large_scans_map_keeps_its_own_grid_in_the_same_space(monkeypatch):
    map_ = np.random.default_rng(0).random((10, 13, 7))
    coarse = OBLIQUE @ nibabel.affines.from_matvec(2 * np.eye(3), [0.5] * 3)
    placed = Placement.of(coarse, OBLIQUE, (20, 26, 14))
    on_its_voxels = placed.on_scan(map_)
    assert on_its_voxels.get_fdata() == approx(np.kron(map_, np.ones((2, 2, 2))))
    monkeypatch.setattr(placement, "MOST_SAVED_VOXELS", 1000)
    assert placed.on_scan(map_).shape == map_.shape
    resampled = resample_from_to(placed.on_scan(map_), on_its_voxels, order=0, mode="nearest")
    assert resampled.get_fdata() == approx(on_its_voxels.get_fdata())


def test_z_scores_reach_the_network_unclipped_from_a_suite_and_from_monai(run_on, items, network):
    steps = [
        transforms.Orientationd(["image", "mask"], "RAS", labels=None),
        transforms.NormalizeIntensityd("image"),
    ]
    scans = data.Dataset(items, transforms.Compose(LOADING + steps))
    batch = torch.stack([item["image"].as_tensor() for item in scans])
    assert batch.max() > 5
    expected = dict(zip(STORED, network(batch).softmax(1)[:, 1].tolist(), strict=True))
    model = harness.classifier(network, value_range="zscore")
    options = {
        "explainers": ["gradient"],
        "metrics": ["sparseness"],
        "cohort": {"select": "all"},
        "patches": False,
    }
    runs = [
        harness.evaluate(model, source, **options) for source in (scans, data.DataLoader(scans, batch_size=2))
    ]
    for run in [*runs, run_on(size=[20, 26, 14], intensity="zscore")]:
        found = run.predictions.set_index("image")["p_1"]
        assert found[list(STORED)].to_dict() == approx(expected, abs=1e-5)
        assert run.info["models"][run.predictions["model"][0]]["preprocessing"].endswith(
            "; grey, not normalised further"
        )
    assert model(batch).detach() == approx(network(batch).detach(), abs=1e-5)
    assert pickle.loads(pickle.dumps(runs[0].maps)).scan("oblique").shape == (20, 26, 14)
    with pytest.raises(harness.Refusal, match="value_range"):
        harness.explain("gradient", network, batch)
    with pytest.raises(harness.Refusal, match="many lie far outside the `value_range`"):
        harness.explain("gradient", model, 1000 * batch)


def test_a_map_of_a_monai_data_set_lies_on_the_file_that_it_read(items, network, tmp_path):
    steps = [
        transforms.Orientationd(["image", "mask"], "LAS", labels=None),
        transforms.ScaleIntensityRanged("image", 0, 1200, 0, 1, clip=True),
        transforms.Resized(["image", "mask"], (30, 26, 21), mode=["trilinear", "nearest-exact"]),
        transforms.CenterSpatialCropd(["image", "mask"], (24, 22, 19)),
    ]
    run = harness.evaluate(
        network,
        data.Dataset(items, transforms.Compose(LOADING + steps)),
        explainers={"mine": lambda probe: probe.images[:, 0]},
        metrics=["pointing_game"],
        cohort={"select": "all"},
        controls=False,
        patches=False,
        out=tmp_path / "run",
    )
    for name, item in zip(STORED, items, strict=True):
        assert_lies_on(
            nibabel.load(run.folder / f"maps/model/mine/{name}.nii.gz"), nibabel.load(item["image"])
        )
    assert run.scores["value"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("shape", [(1, 8, 9, 10), (8, 9, 10)])
def test_an_array_that_monai_read_has_a_name_and_no_place(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.zeros(shape))
    image = transforms.LoadImage(ensure_channel_first=len(shape) == 3)(tmp_path / "a.npy")
    resized = transforms.Resize((8, 8, 8))(image)
    assert gather([resized], [0], None, has_companions=False).provenances == [("a", None)]


def test_monais_affine_in_dicoms_space_gives_the_same_place(tmp_path):
    write_series(tmp_path / "ct", scan()[0], OBLIQUE)
    in_ras, in_lps = (
        transforms.LoadImage("PydicomReader", ensure_channel_first=True, affine_lps_to_ras=turned)(
            tmp_path / "ct"
        )
        for turned in (True, False)
    )
    for _, placed in gather([0 * in_ras, 0 * in_lps], [0, 0], None, has_companions=False).provenances:
        assert placed.affine == placed.scan_affine == approx(in_ras.affine.numpy())


def test_a_monai_set_of_two_classes_may_have_a_channel_for_each(items):
    def dice(*steps, task="segmentation"):
        scaling = transforms.ScaleIntensityRanged("image", 0, 1200, 0, 1, clip=True)
        scans = data.Dataset(items, transforms.Compose([*LOADING, *turning, scaling, *steps]))
        pairs = [(item["image"], item["mask"]) for item in scans]
        options = {"explainers": ["gradient"], "metrics": [], "controls": False}
        return harness.evaluate(harness.classifier(bright, task=task), pairs, **options).task["dice"].item()

    bright = nn.Conv3d(1, 1, 1).requires_grad_(False)
    bright.weight.fill_(1), bright.bias.fill_(-0.5)
    turning = [transforms.Orientationd(["image", "mask"], "RAS", labels=None)]
    assert (
        dice(transforms.AsDiscreted("mask", threshold=0.5), transforms.AsDiscreted("mask", to_onehot=2)) == 1
    )
    with pytest.raises(harness.Refusal, match='task="segmentation"'):
        dice(task="classification")


def test_a_data_set_from_python_is_not_held_in_memory(monkeypatch):
    def volume(number):
        return np.full((1, 32, 32, 32), number / 1000, np.float32)

    monkeypatch.setattr(arrays, "MOST_IN_MEMORY", 2**18)
    tracemalloc.start()
    gathered = gather(((volume(number), 0) for number in range(100)), None, None, has_companions=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * volume(0).nbytes
    assert np.array_equal(gathered.images[77], volume(77))


@pytest.mark.parametrize("shape", [(5, 8, 12), (1, 8, 12, 10), (3, 9, 8, 8)])
def test_tensors_have_any_channels_and_sides(shape):
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    linear = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 2))
    maps = harness.explain("input_x_gradient", linear, images, targets=1)
    assert maps == approx((images * linear[1].weight[1].detach().view(shape)).sum(1), abs=1e-6)
    masks = torch.stack([maps[0] == maps[0].max(), maps[1].abs() == maps[1].abs().min()])
    assert harness.score("pointing_game", maps, masks=masks)["value"].tolist() == [1, 0]
