import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from harness.data import DATASETS, Archive, fetch, register_dataset
from harness.refusal import Refusal


class LikeDataverse(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["User-Agent"].startswith("python-requests"):
            return self.send_error(403)
        return super().do_GET()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder on a loopback server, from which the data set "served" downloads."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        archive.writestr("images/a.png", "pixels")
    (folder / "labels.csv").write_text("image,label")
    checksum = "sha256:" + hashlib.sha256((folder / "images.zip").read_bytes()).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(LikeDataverse, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        archives = (
            Archive("images.zip", f"{host}/images.zip", checksum),
            Archive("a.csv", f"{host}/labels.csv", optional=True),
        )
        with DATASETS.forgetting(__name__):
            register_dataset("served", licence="CC BY 4.0", archives=archives)(lambda root: None)
            yield folder
        server.shutdown()


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("*.*")}


def test_fetch_shows_the_licence_and_unpacks_once(served, tmp_path, capsys):
    folder = fetch("served", tmp_path / "data" / "served")
    assert contents(folder) == {"images/a.png": "pixels", "a.csv": "image,label"}
    assert "CC BY 4.0" in capsys.readouterr().err
    assert not list(folder.parent.rglob("*.zip"))
    (served / "images.zip").unlink()
    assert fetch("served", folder) == folder


@pytest.mark.parametrize(
    ("harm", "message"),
    [(lambda file: file.write_text("other"), "wrong hash"), (lambda file: file.unlink(), "404")],
)
def test_a_failed_download_leaves_no_folder(served, tmp_path, harm, message):
    harm(served / "images.zip")
    with pytest.raises(Refusal, match=message):
        fetch("served", tmp_path / "data" / "served")
    assert not (tmp_path / "data" / "served").exists()


def test_the_images_arrive_without_an_optional_file(served, tmp_path, capsys):
    (served / "labels.csv").unlink()
    assert contents(fetch("served", tmp_path / "data" / "served")) == {"images/a.png": "pixels"}
    assert "Going on without a.csv, since 404" in capsys.readouterr().err


def test_interrupted_unpacking_leaves_no_folder_and_keeps_the_download(served, tmp_path, monkeypatch):
    def interrupted(archive, into):
        (into / "half.png").write_text("pix")
        raise KeyboardInterrupt

    folder = tmp_path / "data" / "served"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(zipfile.ZipFile, "extractall", interrupted)
        fetch("served", folder)
    assert not folder.exists()
    (served / "images.zip").unlink()
    assert set(contents(fetch("served", folder))) == {"images/a.png", "a.csv"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("aptos2019", "kaggle.com.*train_images"), ("phantoms", "generated"), ("aptos", '"aptos2019"')],
)
def test_data_without_a_download_says_what_to_do(tmp_path, name, message):
    with pytest.raises(Refusal, match=message):
        fetch(name, tmp_path / name)
    assert not list(tmp_path.iterdir())
