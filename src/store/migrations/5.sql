-- A save costs the same however long the history is, and the history can tell what it has lost.

-- One row.
CREATE TABLE history (
    -- Of all entries.
    bytes INTEGER NOT NULL,
    -- How many entries were erased to make room, the newest of them, and when the last would have expired.
    evicted INTEGER NOT NULL,
    last_evicted INTEGER NOT NULL,
    evicted_until INTEGER NOT NULL,
    -- The undo.maxBytes that they made room under.
    max_bytes INTEGER NOT NULL,
    -- The log may still have what they held.
    needs_scrub INTEGER NOT NULL
) STRICT;
INSERT INTO history SELECT coalesce(sum(bytes), 0), 0, 0, 0, 0, 0 FROM entries;
CREATE TRIGGER entry_resized AFTER UPDATE OF bytes ON entries BEGIN
    UPDATE history SET bytes = bytes + new.bytes - old.bytes;
END;
CREATE TRIGGER entry_uncounted AFTER DELETE ON entries BEGIN
    UPDATE history SET bytes = bytes - old.bytes;
END;

CREATE INDEX entries_by_update ON entries (updated);
CREATE INDEX entries_by_cluster ON entries (cluster, updated);

-- A JSON list of phrases on where dependents could not be looked for, because an API was down.
ALTER TABLE saves ADD COLUMN notes TEXT NOT NULL DEFAULT '[]';

-- CRC-32, since SQLite notices no damage inside a value. NULL in rows from before this version.
ALTER TABLE bodies ADD COLUMN checksum INTEGER;

-- The name of the file that was set aside.
ALTER TABLE damage ADD COLUMN kept_as TEXT;
