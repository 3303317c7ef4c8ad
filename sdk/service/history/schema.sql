-- Version 1. Times are seconds since 1970.

-- What `edgecap index` has read. `stamp` is null until all of a file's events are in.
CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path BLOB NOT NULL UNIQUE,
    stamp TEXT,
    bytes INTEGER NOT NULL DEFAULT 0  -- that its events take here
);

-- Only what a search reads of every event, so that there is little to read.
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used twice, as others have been told it
    time REAL NOT NULL,
    camera TEXT,
    file INTEGER REFERENCES files ON DELETE CASCADE,
    labels TEXT NOT NULL,  -- as in ",dog,animal,"
    sketch BLOB NOT NULL
);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX events_by_file ON events (file);

CREATE TABLE details (
    id INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    words TEXT NOT NULL,
    fields TEXT NOT NULL,  -- the caption's JSON form
    tower TEXT NOT NULL,  -- the kind of backbone that made the embedding
    embedding BLOB  -- 768 signed bytes, of any length as a vector
);

CREATE TABLE pictures (
    id INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    jpeg BLOB NOT NULL
);

CREATE VIRTUAL TABLE lexicon USING fts5 (
    words, content = details, content_rowid = id, columnsize = 0, tokenize = 'porter unicode61'
);
CREATE TRIGGER details_added AFTER INSERT ON details BEGIN
    INSERT INTO lexicon (rowid, words) VALUES (new.id, new.words);
END;
CREATE TRIGGER details_deleted AFTER DELETE ON details BEGIN
    INSERT INTO lexicon (lexicon, rowid, words) VALUES ('delete', old.id, old.words);
END;

CREATE TABLE outages (
    id INTEGER PRIMARY KEY,
    camera TEXT,  -- null for the service itself
    began REAL NOT NULL,
    ended REAL,
    reason TEXT NOT NULL
);

-- Alerts that are yet to be delivered. Their addresses, which hold secrets, are not stored.
CREATE TABLE outbox (
    event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
    rule TEXT NOT NULL,
    channel TEXT NOT NULL,
    PRIMARY KEY (event, rule, channel)
) WITHOUT ROWID;

-- The limits that a service last had, in one row.
CREATE TABLE limits (id INTEGER PRIMARY KEY, days REAL NOT NULL, megabytes REAL NOT NULL);

-- What each rule last saw on each camera, as JSON.
CREATE TABLE visits (camera TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
