-- Which types a delete has to list, for an hour. It names no object, and can be dropped at any time.

CREATE TABLE type_notes (
    -- A digest of the cluster and the caller's identity.
    caller BLOB NOT NULL,
    -- A namespace, or empty for the whole cluster.
    place TEXT NOT NULL,
    expires INTEGER NOT NULL,
    -- JSON.
    notes TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX type_notes_by_place ON type_notes (caller, place);
