import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from edgecap import Captioner, EdgecapError, store
from edgecap.converters import ExportOptions, export
from edgecap.converters.onnx.tower import write_parts
from edgecap.runtime.model.bundle import read_bundle
from edgecap.towers.pulling import pull
from edgecap.training.weights.checkpoint import load_checkpoint

PULL = """
import sys
from pathlib import Path
from edgecap.towers.pulling import pull
pull(*map(Path, sys.argv[1:]))
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def exported(tower_checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "bundle"
    export(tower_checkpoint, folder, ExportOptions(target="pi5"))
    return folder


@pytest.fixture(scope="module")
def parts(exported, tower_checkpoint):
    folder = exported.with_name("parts")
    write_parts(read_bundle(exported), load_checkpoint(tower_checkpoint).backbone, folder)
    origin = json.loads((folder / "origin.json").read_text())
    (folder / "origin.json").write_text(json.dumps({**origin, "model": "tiny/siglip"}))
    return folder


@pytest.fixture
def hub(published):
    """Serves the tiny tower as Hugging Face does. It stalls in a file while `flowing` is clear."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = published / self.path.rpartition("/")[2]
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", published.name)
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            self.wfile.write(content[:1000])
            if self.path.endswith(".safetensors"):
                server.downloads += 1
                server.begun.set()
                server.flowing.wait(60)
            self.wfile.write(content[1000:])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.downloads, server.begun, server.flowing = 0, threading.Event(), threading.Event()
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.flowing.set()
        server.shutdown()


def hub_settings(port, home):
    return {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home), "NO_PROXY": "*"}


def test_a_pull_makes_the_bundle_that_was_verified(parts, exported, published, tmp_path, photos):
    assert read_bundle(parts).graphs["backbone"].megabytes < 0.02
    pull(parts, tmp_path / "model", published)
    for file in exported.iterdir():
        assert (tmp_path / "model" / file.name).read_bytes() == file.read_bytes()
    assert len({file.stat().st_mode for file in (tmp_path / "model").iterdir()}) == 1

    captioner = Captioner(tmp_path / "model")
    assert captioner.embeds_text and captioner.pipeline.spec.slow
    cat, dog = captioner.embed_text("a cat"), captioner.embed_text("a dog " * 500)
    picture = captioner.embed(photos / "chelsea.png")
    assert np.allclose(np.linalg.norm([cat, dog, picture], axis=1), 1) and cat @ dog < 0.999
    assert np.allclose(captioner.caption(photos / "chelsea.png").embedding, picture)
    with pytest.raises(EdgecapError, match="no words"):
        captioner.embed_text(" ?")


def test_killed_and_doubled_pulls_leave_one_whole_model(parts, hub, tmp_path):
    out = tmp_path / "models" / "siglip"
    command = [sys.executable, "-c", PULL, parts, out]
    environment = os.environ | hub_settings(hub.server_port, tmp_path / "hub")
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as killed:
        assert hub.begun.wait(60)
        killed.kill()
    assert not out.exists()
    hub.flowing.set()
    pair = [subprocess.Popen(command, env=environment) for _ in range(2)]
    assert [each.wait(120) for each in pair] == [0, 0]
    assert hub.downloads == 2 and read_bundle(out).lexicon.names == ["deer", "room"]
    assert [path.name for path in out.parent.iterdir() if path.is_dir()] == ["siglip"]


def test_a_pull_mends_its_own_folder_and_spares_any_other(parts, published, tmp_path):
    pull(parts, out := tmp_path / "model", published)
    made = (out / "backbone.onnx").stat().st_ino
    pull(parts, out)  # it would fail if it needed the hub
    assert (out / "backbone.onnx").stat().st_ino == made
    for file in ("decoder.onnx", "text.weights"):
        (out / file).write_bytes(b"worn out")
        pull(parts, out, published)
        assert Captioner(out).embed_text("a cat").any()
    with pytest.raises(EdgecapError, match="not a pulled model"):
        pull(parts, tmp_path, published)


def test_other_weights_are_refused(parts, published, tmp_path):
    other = shutil.copytree(published, tmp_path / "other")
    with (other / "model.safetensors").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"x")
    with pytest.raises(EdgecapError, match=r"model\.safetensors is damaged"):
        pull(parts, tmp_path / "model", other)
    (other / "config.json").unlink()
    with pytest.raises(EdgecapError, match=r"has no config\.json"):
        pull(parts, tmp_path / "model", other)
    assert not (tmp_path / "model").exists()


def test_without_the_hub_a_pull_says_how_to_copy_and_the_demo_goes_on(edgecap, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = hub_settings(closed.getsockname()[1], tmp_path)
        environment = os.environ | offline | {"XDG_CACHE_HOME": str(tmp_path)}
        failed = edgecap("pull", "siglip", env=environment)
        demo = edgecap("demo", "--beside", "siglip", env=environment)
    assert failed.returncode == 1 and "pull siglip --out FOLDER" in failed.stderr.splitlines()[-1]
    assert demo.returncode == 0 and demo.stderr.startswith("Going without siglip")
    assert len(demo.stderr.splitlines()) == 1


def test_a_small_board_is_refused_before_any_download(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "machine_memory", lambda: 448 * 10**6)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(EdgecapError, match="needs 1 GB of memory, and this machine has 448 MB"):
        Captioner("siglip")
    with pytest.raises(EdgecapError, match="edgecap pull siglip"):
        Captioner().embed_text("a cat")


def test_the_real_model_names_what_its_student_cannot(monkeypatch, tmp_path, photos):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    try:
        captioner = Captioner("siglip")
    except EdgecapError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    names = "astronaut.png", "chelsea.png", "coffee.png"
    astronaut, cat, _ = (captioner.caption(photos / name) for name in names)
    assert astronaut.labels == {"person"} and "cat" in cat.text.split() and cat.labels == {"cat"}
    texts = np.array([captioner.embed_text(t) for t in ("an astronaut", "a cat", "some coffee")])
    likeness = [texts @ captioner.embed(photos / name) for name in names]
    assert np.argmax(likeness, axis=1).tolist() == [0, 1, 2]
    for model in map(Captioner, ("mobilenet", "shufflenet")):  # they know everyday things only
        likeness = [texts[1:] @ model.embed(photos / name) for name in names[1:]]
        assert np.argmax(likeness, axis=1).tolist() == [0, 1]
