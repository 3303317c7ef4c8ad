import io
import json
import logging
import os
import shutil
from contextlib import closing
from datetime import datetime

import pytest
from click.testing import CliRunner
from PIL import Image

from edgecap.builtin import DEMO_CLIP
from edgecap.cli import main
from edgecap.service.history import events
from edgecap.service.history.database import Database
from edgecap.service.history.indexing import Indexer


@pytest.fixture
def run(tmp_path, caplog):
    def invoke(*arguments, status=0):
        caplog.clear()
        result = CliRunner().invoke(
            main, [*map(str, arguments), "--history", f"{tmp_path}/history"]
        )
        assert result.exit_code == status, result.output
        return result

    level = logging.getLogger("edgecap").level
    yield invoke
    logging.getLogger("edgecap").setLevel(level)


def found(run, *arguments):
    return [*map(json.loads, run("search", *arguments, "--format", "json").stdout.splitlines())]


def test_a_folder_is_added_once_found_and_kept_up_to_date(run, tmp_path, photos, caplog):
    assert "no history here" in run("search", "cat", status=1).output
    (folder := tmp_path / "album").mkdir()
    odd = folder / os.fsdecode(b"caf\xe9.png")
    shutil.copy(photos / "astronaut.png", odd)
    exif = Image.Exif()
    exif.get_ifd(0x8769).update({0x9003: "2020:05:17 09:30:00", 0x9011: "+02:00"})
    Image.open(photos / "chelsea.png").save(folder / "a.jpg", exif=exif)
    (folder / "broken.mp4").write_text("words")
    assert "broken.mp4" in run("index", folder, status=1).output
    assert "added 2, skipped 0" in caplog.text

    (person,), (cat,) = found(run, "someone"), found(run, "--object", "animal")
    assert (
        person["source"] == str(odd) and found(run, "--object", "People")[0]["id"] == person["id"]
    )
    assert not found(run, "--object", "persn") and "did you mean 'person'" in caplog.text
    assert datetime.fromisoformat(cat["time"]) == datetime.fromisoformat("2020-05-17T07:30+00:00")
    assert run("search", "an", "animal").stdout == f"{folder / 'a.jpg'}: {cat['text']}\n"
    with closing(Database(tmp_path / "history")) as database, database.reading() as db:
        assert Image.open(io.BytesIO(events.picture(db, cat["id"]))).size == (451, 300)

    (folder / "broken.mp4").unlink()
    run("index", folder / ".." / "album")
    assert "added 0, skipped 2" in caplog.text
    odd.replace(folder / "a.jpg")
    run("index", folder, "--forget-missing")
    assert [(e["source"], e["text"]) for e in found(run)] == [(cat["source"], person["text"])]


def test_an_interrupted_timeline_is_finished_without_doubles(run, tmp_path, captioner):
    with closing(Database(tmp_path / "history")) as database:
        next(Indexer(database, captioner, True).add(DEMO_CLIP))
    assert len(found(run)) == 1
    run("index", DEMO_CLIP, "--timeline")
    expected = [(round(c.start, 3), c.text) for c in captioner.timeline(DEMO_CLIP)]
    assert [(event["start"], event["text"]) for event in found(run)] == expected[::-1]
