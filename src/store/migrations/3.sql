-- The history of deletes. Times are milliseconds of the wall clock.

-- What one command deleted.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    cluster TEXT NOT NULL,
    -- The UID of kube-system, or empty. It tells a cluster from a later one at the same URL.
    cluster_uid TEXT NOT NULL,
    context TEXT NOT NULL,
    client TEXT NOT NULL,
    -- A digest by which the proxy knows the command's next request.
    command TEXT NOT NULL,
    created INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    restored INTEGER,
    bytes INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX entries_by_command ON entries (command);
CREATE INDEX entries_by_expiry ON entries (expires);

-- One request of it. `state` is 'writing', which no reader sees, then 'sent', then 'deleted'.
CREATE TABLE saves (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    entry INTEGER NOT NULL,
    state TEXT NOT NULL,
    started INTEGER NOT NULL,
    -- A JSON list of phrases on what went unsaved.
    gaps TEXT NOT NULL DEFAULT '[]'
) STRICT;
CREATE INDEX saves_by_entry ON saves (entry);
CREATE INDEX saves_unfinished ON saves (started) WHERE state = 'writing';

-- `root` is the UID of the object that the request named, and that takes this one along. `about` is JSON.
CREATE TABLE saved (save INTEGER NOT NULL, uid TEXT NOT NULL, root TEXT NOT NULL, about TEXT NOT NULL, UNIQUE (save, uid)) STRICT;

-- Each object as the apiserver gave it, in JSON.
CREATE TABLE bodies (save INTEGER NOT NULL, uid TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (save, uid)) STRICT;

CREATE TRIGGER body_added AFTER INSERT ON bodies BEGIN
    UPDATE entries SET bytes = bytes + length(new.body) WHERE id = (SELECT entry FROM saves WHERE id = new.save);
END;
CREATE TRIGGER body_removed AFTER DELETE ON bodies BEGIN
    UPDATE entries SET bytes = bytes - length(old.body) WHERE id = (SELECT entry FROM saves WHERE id = old.save);
END;
CREATE TRIGGER saved_removed AFTER DELETE ON saved BEGIN
    DELETE FROM bodies WHERE save = old.save AND uid = old.uid;
END;
CREATE TRIGGER save_removed BEFORE DELETE ON saves BEGIN
    DELETE FROM bodies WHERE save = old.id;
    DELETE FROM saved WHERE save = old.id;
END;
CREATE TRIGGER entry_removed AFTER DELETE ON entries BEGIN
    DELETE FROM saves WHERE entry = old.id;
END;
