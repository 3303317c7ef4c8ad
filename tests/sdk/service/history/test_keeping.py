import os
import random
import resource
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from edgecap import EdgecapError
from edgecap.service.history import events, outages
from edgecap.service.history.database import FILE, Database
from edgecap.service.history.events import Filter
from edgecap.service.history.indexing import Indexer
from edgecap.service.history.keeping import Keeper

WRITER = """
import pathlib, sys, time
from edgecap.service.history.events import Entry, iso
from edgecap.service.history.keeping import Keeper
keeper = Keeper(pathlib.Path(sys.argv[1]), 30, 100)
while True:
    fields = {"text": "a dog", "objects": [], "camera": "porch", "time": iso(time.time())}
    print(keeper.add(Entry(fields, bytes(50_000), None, "tiny"), [], {}), flush=True)
"""


def kept(folder):
    """Return the events of a history, oldest first, having checked that it is sound."""
    with closing(Database(folder, create=False)) as database, database.writing() as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        db.execute("INSERT INTO lexicon (lexicon) VALUES ('integrity-check')")
        return events.newest(db, Filter(), 10_000)[::-1]


def on_disk(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


@contextmanager
def files_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_only_the_owner_can_read_it_and_only_one_service_has_it(tmp_path, add):
    folder = tmp_path / "a ?#% history"
    with closing(Keeper(folder, 30, 100)) as keeper:
        add(keeper)
        modes = [stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]]
        assert modes == [0o700] + [0o600] * 5
        with pytest.raises(EdgecapError, match="another edgecap serve"):
            Keeper(folder, 30, 100)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("PRAGMA user_version = 2", "upgrade edgecap"),
        ("PRAGMA application_id = 7", "not a history"),
    ],
)
def test_a_newer_or_foreign_file_is_left_alone(tmp_path, change, complaint):
    Database(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.execute(change)
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(EdgecapError, match=complaint):
        Database(tmp_path)
    assert (tmp_path / FILE).read_bytes() == before
    (tmp_path / FILE).write_text("words " * 100)
    with pytest.raises(EdgecapError, match="not a database; move"):
        Database(tmp_path)


def test_the_limits_take_the_oldest_events_and_nothing_else(tmp_path, add, captioner, photos):
    folder = tmp_path / "history"
    with closing(Keeper(folder, 2, 100)) as keeper:
        (folder / "mine.jpg").write_text("mine")
        old = tmp_path / "old.jpg"
        old.write_bytes((photos / "rocket.jpg").read_bytes())
        os.utime(old, (1e9, 1e9))
        list(Indexer(keeper.database, captioner, False).add(old))
        add(keeper, at=time.time() - 2.1 * 86400)
        ids = [add(keeper, at=time.time() - 1.9 * 86400, jpeg=bytes(50_000)) for _ in range(80)]
        assert not keeper.tidy()
    assert [event["id"] for event in kept(folder)] == [1, *ids]
    assert on_disk(folder) > 4e6

    with closing(Keeper(folder, 2, 2)) as keeper:
        while keeper.tidy():
            pass
        ids += [add(keeper, jpeg=bytes(50_000)) for _ in range(40)]
        assert on_disk(folder) < 2e6 + 1e6 * keeper.summary()["indexed_mb"] + 50_000
    indexed, *rest = (event["id"] for event in kept(folder))
    assert indexed == 1 and len(rest) > 20 and rest == ids[-len(rest) :]
    assert (folder / "mine.jpg").read_text() == "mine"


def test_limits_that_are_not_given_stay_as_they_were(tmp_path, add):
    with closing(Keeper(tmp_path, 365, None)) as keeper:
        old = add(keeper, at=time.time() - 100 * 86400)
    with closing(Keeper(tmp_path, None, 50)) as keeper:
        keeper.tidy()
    assert [event["id"] for event in kept(tmp_path)] == [old]
    with closing(Keeper(tmp_path, 30, None)) as keeper:
        keeper.tidy()
        assert keeper.summary()["keep_mb"] == 50
    assert not kept(tmp_path)


def test_memory_holds_only_recent_events(keeper, add):
    ids = [add(keeper, jpeg=bytes(1_000_000)) for _ in range(20)]
    with keeper.database.reading() as db:
        found = [event["id"] for event in events.newest(db, Filter(), 100)]
    assert 5 < len(found) < 16 and found == ids[::-1][: len(found)]


def test_on_a_full_disk_old_pictures_make_room_and_no_event_goes(tmp_path, add):
    with closing(Keeper(tmp_path, 30, 100)) as keeper:
        ids = [add(keeper, jpeg=bytes(50_000)) for _ in range(45)]
        keeper.database.pragma("wal_checkpoint(TRUNCATE)")
        keeper.database.cap(0)  # SQLite now answers as it does when the disk is full
        ids += [add(keeper, jpeg=bytes(50_000)) for _ in range(20)]
        assert "disk is full" in keeper.warning
        with files_at_most(0), pytest.raises(EdgecapError, match="free some space"):
            add(keeper)
        keeper.tidy()
        ids.append(add(keeper))
        assert keeper.warning is None
    found = kept(tmp_path)
    assert [event["id"] for event in found] == ids
    assert not found[0]["picture"] and all(event["picture"] for event in found[-30:])


def test_pictures_are_not_given_up_in_vain(tmp_path, add):
    def refused(_):
        raise sqlite3.OperationalError("database or disk is full")

    with closing(Keeper(tmp_path, 30, 100)) as keeper:
        for _ in range(40):
            add(keeper, jpeg=bytes(50_000))
        for _ in range(5):
            with pytest.raises(EdgecapError, match="free some space"):
                keeper.write(refused)
    assert sum(bool(event["picture"]) for event in kept(tmp_path)) >= 30


def test_a_killed_writer_loses_nothing_that_it_reported(tmp_path):
    reported, chance = set(), random.Random(0)
    for _ in range(3):
        command = [sys.executable, "-c", WRITER, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            reported |= {int(writer.stdout.readline()) for _ in range(chance.randrange(20, 60))}
            time.sleep(chance.random() / 200)
            writer.kill()
            reported |= set(map(int, writer.stdout))
    assert reported <= {event["id"] for event in kept(tmp_path) if event["picture"]}


def test_outages_join_when_they_flicker_and_end_with_the_service(keeper):
    with keeper.database.writing() as db:
        for began, ended in [(100, 110), (115, 120), (300, None)]:
            outages.begin(db, "porch", began, "refused")
            if ended:
                outages.end(db, "porch", ended)
        outages.restart(db, 400, 500)
        found = [(o["camera"], o["began"], o["ended"]) for o in outages.newest(db, Filter())]
        spans = [(None, 400, 500), ("porch", 300, 400), ("porch", 100, 120)]
        assert found == [(camera, events.iso(a), events.iso(b)) for camera, a, b in spans]
        assert len(outages.newest(db, Filter(camera="garden"))) == 1
        assert len(outages.newest(db, Filter(since=110, until=350))) == 2
