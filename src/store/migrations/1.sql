-- Times are milliseconds on the clock below.

-- State that was lost: one cluster's, or with NULL every cluster's.
CREATE TABLE damage (cluster TEXT, report TEXT NOT NULL) STRICT;

-- Wall-clock time plus `ahead`, which grows by as much as the wall clock jumps back. One row.
CREATE TABLE clock (latest INTEGER NOT NULL, ahead INTEGER NOT NULL) STRICT;
INSERT INTO clock VALUES (0, 0);

CREATE TABLE limits (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    name TEXT NOT NULL,
    -- As a policy last gave them. NULL while only the name is known.
    max INTEGER,
    per INTEGER,
    latch INTEGER NOT NULL DEFAULT 1,
    -- The longest `per` that any policy has given it.
    keep INTEGER NOT NULL DEFAULT 0,
    latched INTEGER NOT NULL,
    -- The report of the damage that shut it, if that is what did.
    damage TEXT,
    -- Its rows in `spends`, so that a large window need not be counted for each request.
    spent INTEGER NOT NULL DEFAULT 0,
    -- The same for the different objects in `flights`.
    flying INTEGER NOT NULL DEFAULT 0,
    UNIQUE (cluster, name)
) STRICT;

-- Objects that were deleted, or may have been. No NULL uid equals another.
CREATE TABLE spends (limit_id INTEGER NOT NULL, uid TEXT, at INTEGER NOT NULL, UNIQUE (limit_id, uid)) STRICT;
CREATE INDEX spends_by_time ON spends (limit_id, at);
CREATE TRIGGER spend_added AFTER INSERT ON spends BEGIN
    UPDATE limits SET spent = spent + 1 WHERE id = new.limit_id;
END;
CREATE TRIGGER spend_removed AFTER DELETE ON spends BEGIN
    UPDATE limits SET spent = spent - 1 WHERE id = old.limit_id;
END;

-- Objects that requests in flight may delete. `owner` names a file in `processes`.
CREATE TABLE flights (
    owner TEXT NOT NULL,
    reservation INTEGER NOT NULL,
    limit_id INTEGER NOT NULL,
    uid TEXT,
    at INTEGER NOT NULL
) STRICT;
CREATE INDEX flights_by_reservation ON flights (owner, reservation, at);
CREATE INDEX flights_by_object ON flights (limit_id, uid);
CREATE TRIGGER flight_added BEFORE INSERT ON flights
WHEN NOT EXISTS (SELECT 1 FROM flights WHERE limit_id = new.limit_id AND uid = new.uid) BEGIN
    UPDATE limits SET flying = flying + 1 WHERE id = new.limit_id;
END;
CREATE TRIGGER flight_removed AFTER DELETE ON flights
WHEN NOT EXISTS (SELECT 1 FROM flights WHERE limit_id = old.limit_id AND uid = old.uid) BEGIN
    UPDATE limits SET flying = flying - 1 WHERE id = old.limit_id;
END;

-- An object that counts as deleted is no longer in flight, whoever else is still deleting it.
CREATE TRIGGER spend_lands AFTER INSERT ON spends BEGIN
    DELETE FROM flights WHERE limit_id = new.limit_id AND uid = new.uid;
END;
CREATE TRIGGER spend_lands_again AFTER UPDATE ON spends BEGIN
    DELETE FROM flights WHERE limit_id = new.limit_id AND uid = new.uid;
END;
