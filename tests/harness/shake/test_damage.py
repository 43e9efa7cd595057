"""A file of the run that is cut short, or has one bit wrong, is made again, and costs little else."""

import os
import random

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from harness.digests import digest
from harness.stages.training import TrainTask
from harness.store import open_store


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 0x10
    file.write_bytes(content)


@pytest.fixture(params=["cut", "flipped"])
def damage(request):
    def damage(files):
        files = list(files)
        assert files
        for file in files:
            (os.truncate if request.param == "cut" else flip)(file, file.stat().st_size * 2 // 3)

    return damage


def assert_same_files(folder, expected, *patterns):
    for file in (file for pattern in patterns for file in expected.glob(pattern)):
        assert (folder / file.relative_to(expected)).read_bytes() == file.read_bytes()


def interrupt_training(project, monkeypatch, after):
    epoch = TrainTask._epoch

    def interrupted(self, training, emit):
        if len(training.history) == after:
            raise KeyboardInterrupt
        epoch(self, training, emit)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainTask, "_epoch", interrupted)
        project.run()


def test_a_damaged_checkpoint_trains_again(project, reference, damage, epochs, monkeypatch, capsys):
    interrupt_training(project, monkeypatch, after=1)
    damage(project.out.glob("checkpoints/*"))
    project.run({"metrics": ["sparseness"]})
    assert epochs == [0, *range(6)]
    assert "trains again from its start" in capsys.readouterr().err
    assert_same_files(project.out, reference.folder, "models/*")


def test_damaged_weights_maps_and_cache_are_made_again(finished, reference, damage, computed):
    for pattern in ("store/weights/*", "store/maps/*", "cache/*"):
        damage(finished.out.glob(pattern))
    assert_frame_equal(finished.run().scores, reference.scores)
    assert not computed
    assert_same_files(finished.out, reference.folder, "models/*", "maps/cnn/*/*", "maps/thumbnails/*")


def test_a_damaged_picture_of_a_metric_is_made_again(finished, damage):
    settings = {"metrics": [{"randomisation": {"repeats": 1, "explainers": ["gradient"]}}]}
    (picture,) = finished.run(settings).folder.glob("maps/cascades/*/*/*/*")
    before = np.load(picture)
    damage(finished.out.glob("store/pictures/*"))
    finished.run(settings)
    assert np.array_equal(np.load(picture), before)


def test_damaged_tables_are_refused_by_report_and_mended_by_run(finished, reference, command, passes):
    for name in ("run.json", "scores.csv"):
        os.truncate(finished.out / name, 1000)
    status, _, errors = command("report", finished.out)
    assert (status, "run.json: cannot be read" in errors, "Run the suite again" in errors) == (2, True, True)
    assert_frame_equal(finished.run().scores, reference.scores)
    assert not passes


def test_a_run_whose_database_is_lost_keeps_its_weights(finished, reference, epochs, capsys):
    os.truncate(finished.out / "store/results.sqlite", 50)
    assert_frame_equal(finished.run().scores, reference.scores)
    assert not epochs
    assert "results.sqlite is damaged" in capsys.readouterr().err


ROWS = {digest(number): [number] * 20 for number in range(600)}


@pytest.fixture
def database(tmp_path):
    with open_store(tmp_path) as store:
        for key, value in ROWS.items():
            store.put(key, value)
    return tmp_path / "store/results.sqlite"


def rows_left(database):
    """Each is right, and the others can be put back."""
    with open_store(database.parents[1]) as store:
        left = {key: value for key in ROWS if (value := store.get(key)) is not None}
        for key in ROWS.keys() - left.keys():
            store.put(key, ROWS[key])
            assert store.get(key) == ROWS[key]
    assert all(ROWS[key] == value for key, value in left.items())
    return len(left)


def test_no_flipped_bit_of_the_database_gives_a_wrong_value(database):
    whole, left = database.read_bytes(), []
    for position in [16, 18, 28, 47, 100, 4096, *random.Random(0).sample(range(len(whole)), 30)]:
        database.write_bytes(whole)
        flip(database, position)
        left.append(rows_left(database))
    assert np.median(left) == len(ROWS) - 1


def test_a_database_keeps_the_rows_of_its_sound_pages(database, damage):
    with database.open("r+b") as file:
        file.seek(4 * 4096)
        file.write(bytes(4096))
    damage([database])
    assert len(ROWS) / 2 < rows_left(database) < len(ROWS)
