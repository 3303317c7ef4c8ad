"""The times when a camera, or the service itself, saw nothing."""

import sqlite3

from edgecap.service.history.events import Fields, Filter, iso

NOT_RUNNING = "edgecap was not running"

_FLICKER = 30  # seconds; a camera that is lost again within them is in the same outage
_MOST = 500


def begin(db: sqlite3.Connection, camera: str, moment: float, reason: str) -> None:
    last = "SELECT max(id) FROM outages WHERE camera = ?1"
    resume = f"UPDATE outages SET ended = NULL, reason = ?3 WHERE id = ({last})"
    values = camera, moment, reason
    if not db.execute(f"{resume} AND ifnull(ended, ?2) > ?2 - {_FLICKER}", values).rowcount:
        db.execute("INSERT INTO outages (camera, began, reason) VALUES (?, ?, ?)", values)


def end(db: sqlite3.Connection, camera: str, moment: float) -> None:
    db.execute("UPDATE outages SET ended = ? WHERE camera = ? AND ended IS NULL", (moment, camera))


def restart(db: sqlite3.Connection, stopped: float, moment: float) -> None:
    """Record the time between two runs, and end the outages that the first left open."""
    db.execute("UPDATE outages SET ended = ? WHERE ended IS NULL", [stopped])
    if moment > stopped:  # a board without a clock may wake up in the past
        db.execute(
            "INSERT INTO outages VALUES (NULL, NULL, ?, ?, ?)", (stopped, moment, NOT_RUNNING)
        )


def last_sign_of_life(db: sqlite3.Connection) -> float:
    """Return the time of the last thing that a service recorded."""
    event = "SELECT time FROM events WHERE file IS NULL ORDER BY id DESC LIMIT 1"
    outage = "SELECT max(ifnull(ended, began)) FROM outages"
    return float(
        db.execute(f"SELECT max(ifnull(({event}), 0), ifnull(({outage}), 0))").fetchone()[0]
    )


def newest(db: sqlite3.Connection, wanted: Filter) -> list[Fields]:
    """Return the outages that overlap a time, for one camera or all."""
    rows = db.execute(
        "SELECT * FROM outages WHERE ifnull(camera = ?, 1) AND ifnull(ended >= ?, 1)"
        f" AND ifnull(began < ?, 1) ORDER BY began DESC LIMIT {_MOST}",
        (wanted.camera, wanted.since, wanted.until),
    )
    return [
        {
            "id": n,
            "camera": camera,
            "began": iso(began),
            "ended": ended and iso(ended),
            "reason": why,
        }
        for n, camera, began, ended, why in rows
    ]
