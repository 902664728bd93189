-- Makes salvaged rows agree with each other, and marks each entry that has lost some. No trigger runs.

DELETE FROM clock WHERE rowid != 1;
DELETE FROM history WHERE rowid != 1;
-- The file that is set aside may be from before content was sealed.
UPDATE history SET needs_sealing = 1;
DELETE FROM type_notes;

DELETE FROM spends WHERE limit_id NOT IN (SELECT id FROM limits);
DELETE FROM flights WHERE limit_id NOT IN (SELECT id FROM limits);
UPDATE limits SET
    spent = (SELECT count(*) FROM spends WHERE limit_id = limits.id),
    flying = (SELECT count(DISTINCT uid) + count(*) - count(uid) FROM flights WHERE limit_id = limits.id);

CREATE TEMP TABLE partial (entry INTEGER PRIMARY KEY);
INSERT OR IGNORE INTO partial SELECT entry FROM saves WHERE NOT json_valid(gaps);
UPDATE saves SET gaps = '[]' WHERE NOT json_valid(gaps);
DELETE FROM saved WHERE NOT json_valid(about);

-- Objects whose save is lost get one, all in an entry of their own.
INSERT INTO saves (id, entry, state, started)
SELECT DISTINCT save, (SELECT 1 + max(
    (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'entries'),
    (SELECT coalesce(max(entry), 0) FROM saves)
)), 'sent', unixepoch() * 1000
FROM saved WHERE save NOT IN (SELECT id FROM saves);

-- An entry that is lost comes back with no cluster, so its objects can be printed, and go nowhere unasked.
INSERT INTO entries (id, cluster, cluster_uid, context, client, command, created, updated, expires, bytes)
SELECT entry, '', '', 'unknown', 'unknown', '', min(started), max(started),
    min(started) + coalesce((SELECT min(expires - created) FROM entries WHERE expires > created), 168 * 3600000), -1
FROM saves WHERE entry NOT IN (SELECT id FROM entries) GROUP BY entry;

-- Content that nothing describes. A save that is being written describes its own at its end.
DELETE FROM bodies
WHERE NOT EXISTS (SELECT 1 FROM saved WHERE save = bodies.save AND uid = bodies.uid)
    AND NOT EXISTS (SELECT 1 FROM saves WHERE id = bodies.save AND state = 'writing');

-- An entry knows how many bytes it had, so it shows a loss even if no row tells of what.
CREATE TEMP TABLE sizes (entry INTEGER PRIMARY KEY, bytes INTEGER);
INSERT INTO sizes SELECT id, (
    SELECT coalesce(sum(length(body)), 0) FROM saves JOIN bodies ON save = saves.id WHERE entry = entries.id
) FROM entries;
INSERT OR IGNORE INTO partial SELECT id FROM entries JOIN sizes ON entry = id WHERE entries.bytes != sizes.bytes;
UPDATE entries SET bytes = (SELECT bytes FROM sizes WHERE entry = id);
UPDATE history SET bytes = (SELECT coalesce(sum(bytes), 0) FROM entries);

INSERT INTO saves (entry, state, started, gaps)
SELECT id, 'deleted', updated, '["part of this entry was lost when the store was damaged"]'
FROM entries WHERE id IN partial;
