"""Events by their words and their meaning, best first, in memory that does not grow with them.

Every event is judged roughly, by a sketch of its embedding, and the best few hundred exactly.
"""

import logging
import re
import sqlite3
import threading
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Floats
from edgecap.runtime.model.text import TextTower
from edgecap.runtime.model.vocabulary import content_words, split_words
from edgecap.service.history import vectors
from edgecap.service.history.database import Database
from edgecap.service.history.events import OTHER_NAMES, Fields, Filter, newest, read
from edgecap.store import open_text_tower, text_tower_folder

MAX_RESULTS = 1000
MAX_CHARACTERS = 300

# What a query's words are worth, in likeness: in proportion, and more for having all of them. The
# space of embeddings is centred, so "a person" or "a car" means little in it.
SOME_WORDS, ALL_WORDS = 0.25, 0.75
LEAST_LIKENESS = 0.25  # for an event that has none of them

_MAX_WORDS = 16
_BLOCK = 8192  # events that are judged together
_SHORTLIST = 500  # more than were asked for
_FOUND = "FROM lexicon WHERE lexicon MATCH ?"

_logger = logging.getLogger(__name__)


class Meaning:
    """The text tower that goes with a model. It is loaded when first needed, if it is there."""

    def __init__(self, model: str, threads: int) -> None:
        self._model, self._threads = model, threads
        self._tower: TextTower | None = None
        self._broken = False
        self._lock = threading.Lock()
        self._recall = lru_cache(16)(self.embed)  # a filter or the next page repeats the phrase

    @property
    def available(self) -> bool:
        return not self._broken and text_tower_folder(self._model) is not None

    def embed(self, text: str) -> Floats:
        with self._lock:
            self._tower = self._tower or open_text_tower(self._model, self._threads)
            return self._tower.embed(text)

    def __call__(self, text: str) -> Floats | None:
        """Return a phrase's vector, or None if words must do."""
        try:
            return self._recall(text) if self.available else None
        except EdgecapError as error:
            self._broken = True
            _logger.warning("%s", error)
            return None


def search(
    database: Database,
    text: str,
    meaning: Callable[[str], Floats | None],
    wanted: Filter,
    limit: int,
    offset: int = 0,
) -> list[Fields]:
    """Return the best events, each with its score, or for no text the newest."""
    if len(text) > MAX_CHARACTERS:
        raise EdgecapError(f"a search may have {MAX_CHARACTERS} characters; shorten it")
    if not text.strip():
        with database.reading() as db:
            return newest(db, wanted, limit, offset)
    text = text.encode(errors="replace").decode()  # a command line need not be valid text
    if not any(map(str.isalnum, text)):
        return []
    phrase = meaning(text)  # first, as reading a history in memory holds up its cameras
    with database.reading() as db:
        ranked = _rank(db, text, phrase, wanted, offset + limit)
        scores = dict(ranked[offset:])
        return [fields | {"score": scores[fields["id"]]} for fields in read(db, scores)]


def _rank(
    db: sqlite3.Connection, text: str, phrase: Floats | None, wanted: Filter, count: int
) -> list[tuple[int, float]]:
    """Return the ids and scores of the best events. Of equals, the newer comes first."""
    shares = _shortlist(db, _terms(db, text), phrase, wanted, count)
    query = "SELECT time, tower, embedding FROM events JOIN details USING (id) WHERE id = ?"
    ranks = []
    for event, share in shares.items():
        time, tower, packed = db.execute(query, [event]).fetchone()
        score = share
        if phrase is not None:
            alike = vectors.likeness(vectors.unpack(packed), phrase, tower) if packed else 0.0
            score = alike + float(_worth(np.array(share)))
        if share or score >= LEAST_LIKENESS:
            ranks.append((round(score, 4), time, event))
    return [(event, score) for score, _, event in sorted(ranks, reverse=True)[:count]]


def _terms(db: sqlite3.Connection, text: str) -> dict[str, float]:
    """Return an FTS5 query for each word that occurs, and its share of all. Rare ones count more.

    Only letters and digits reach a query, so nothing that a user types is FTS5's syntax.
    """
    words = re.findall(r"[^\W_]+", " ".join(content_words(text) or split_words(text)))
    terms = [
        f'"{word}" OR "{OTHER_NAMES[word]}"' if word in OTHER_NAMES else f'"{word}"'
        for word in [*dict.fromkeys(words)][:_MAX_WORDS]
    ]
    counts = np.array([db.execute(f"SELECT count() {_FOUND}", [t]).fetchone()[0] for t in terms])
    ids = _ids(db)
    weights = np.log1p((len(ids) + 1) / (counts + 1))
    shares = zip(terms, (weights / weights.sum()).tolist(), counts, strict=True)
    return {term: share for term, share, count in shares if count}


def _shortlist(
    db: sqlite3.Connection,
    terms: dict[str, float],
    phrase: Floats | None,
    wanted: Filter,
    count: int,
) -> dict[int, float]:
    """Return the likeliest events, each with the share of the terms that it has."""
    if phrase is None and not terms:
        return {}
    where, values = wanted.sql()
    sketches = "NULL" if phrase is None else "CAST(group_concat(sketch, '') AS BLOB)"
    # One joined value costs a tenth of what its rows would, each made into Python's objects.
    scan = f"SELECT group_concat(id), {sketches} FROM events NOT INDEXED"
    by_words = by_both = np.empty((0, 3))  # rows of an id, a share and a rank
    for first in _ids(db)[::_BLOCK]:
        span = [first, first + _BLOCK - 1]
        listed, joined = db.execute(
            f"{scan} WHERE id BETWEEN ? AND ? AND {where}", span + values
        ).fetchone()
        if listed is None:
            continue
        ids, shares = _numbers(listed), np.zeros(_BLOCK)
        for term, share in terms.items():
            query = f"SELECT group_concat(rowid) {_FOUND} AND rowid BETWEEN ? AND ?"
            shares[_numbers(db.execute(query, [term, *span]).fetchone()[0]) - first] += share
        shares = shares[ids - first]
        by_words = _best(by_words, np.c_[ids, shares, shares][shares > 0], count)
        if phrase is not None:
            rows = np.frombuffer(joined, np.uint8).reshape(len(ids), -1)
            ranks = vectors.rough_likeness(rows, phrase) + _worth(shares)
            by_both = _best(by_both, np.c_[ids, shares, ranks], count + _SHORTLIST)
    return {int(event): share for event, share, _ in np.r_[by_words, by_both].tolist()}


def _worth(shares: Array) -> Array:
    worth: Array = SOME_WORDS * shares + ALL_WORDS * (shares > 0.999)
    return worth


def _best(kept: Array, more: Array, count: int) -> Array:
    """Return the rows of highest rank, in rising order. Of equals, the later are kept."""
    if len(kept) == count:
        more = more[more[:, 2] >= kept[0, 2]]
    rows: Array = np.r_[kept, more]
    return rows[np.argsort(rows[:, 2], kind="stable")[-count:]]


def _ids(db: sqlite3.Connection) -> range:
    query = "SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events)"
    first, last = db.execute(query).fetchone()
    return range(first, last + 1) if first else range(0)


def _numbers(listed: str | None) -> Array:
    return np.fromstring(listed or "", np.int64, sep=",")
