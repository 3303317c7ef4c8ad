import json
from dataclasses import replace

import pytest

from edgecap import Captioner, EdgecapError
from edgecap.builtin import locate
from edgecap.runtime.model.bundle import FORMAT_VERSION, MANIFEST, read_bundle, write_bundle


@pytest.fixture(params=["onnx", "tflite"])
def folder(request, tmp_path):
    write_bundle(read_bundle(locate("shufflenet", request.param)), tmp_path / "bundle")
    return tmp_path / "bundle"


def edit(change):
    def damage(folder):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        change(manifest)
        (folder / MANIFEST).write_text(json.dumps(manifest))

    return damage


def flip_a_bit(folder):
    (path,) = folder.glob("decoder.*")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "decoder does not match its checksum": flip_a_bit,
    "backbone does not match": lambda folder: next(folder.glob("backbone.*")).write_bytes(b""),
    "No such file": lambda folder: next(folder.glob("encoder.*")).unlink(),
    "has no bundle.json": lambda folder: (folder / MANIFEST).unlink(),
    "bundle.json: Expecting": lambda folder: (folder / MANIFEST).write_text('{"format_version": '),
    "bundle.json: list": lambda folder: (folder / MANIFEST).write_text("[]"),
    "lacks 'sha256'": edit(lambda m: m["graphs"]["encoder"].pop("sha256")),
    "decoder lacks the output key": edit(lambda m: m["graphs"]["decoder"]["outputs"].remove("key")),
    "decoder gives no more": edit(lambda m: m["graphs"]["decoder"]["outputs"].append("more")),
    "confidence_slope is nan": edit(lambda m: m["model"].update(confidence_slope=float("nan"))),
    "alike <= same": edit(lambda m: m["model"]["scenes"].update(alike=1)),
    "cut-off must be": edit(lambda m: m["model"]["objects"].update(person=0)),
    "vocabulary does not match": edit(lambda m: m["vocabulary"].reverse()),
    "not a plain file name": edit(lambda m: m["graphs"]["decoder"].update(file="../x")),
    "frames is 'four'": edit(lambda m: m["model"].update(frames="four")),
    "gives pixels the shape": edit(lambda m: m["model"].update(picture_size=33)),
    "gives features the shape": edit(lambda m: m["model"].update(frames=8)),
    "upgrade edgecap": edit(lambda m: m.update(format_version=FORMAT_VERSION + 1, model=None)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_or_newer_bundle_is_refused_in_one_line(folder, cause):
    DAMAGE[cause](folder)
    with pytest.raises(EdgecapError, match=cause) as caught:
        Captioner(folder)
    assert "\n" not in str(caught.value)


def test_a_graph_that_the_engine_rejects_is_refused_in_one_line(folder, tmp_path):
    bundle = read_bundle(folder)
    encoder = replace(bundle.graphs["encoder"], source=b"from some later version of the format")
    graphs = {**bundle.graphs, "encoder": encoder}
    write_bundle(replace(bundle, graphs=graphs), tmp_path / "odd")
    with pytest.raises(EdgecapError, match=r"\A.*cannot load the encoder.*\Z"):
        Captioner(tmp_path / "odd")


def test_a_bundle_survives_reading_and_writing(folder, tmp_path):
    write_bundle(read_bundle(folder), tmp_path / "copy")
    assert read_bundle(tmp_path / "copy").spec == read_bundle(folder).spec
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        path.name: path.read_bytes() for path in (tmp_path / "copy").iterdir()
    }
