-- Content is sealed, and an entry has every change that its command made.

-- What is still JSON, and not an age file. `clear_text.rs` seals it.
CREATE INDEX bodies_in_clear ON bodies (save) WHERE substr(body, 1, 1) = x'7b';
-- The files may have traces of clear text.
ALTER TABLE history ADD COLUMN needs_sealing INTEGER NOT NULL DEFAULT 0;
UPDATE history SET needs_sealing =
    EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'entries') OR EXISTS (SELECT 1 FROM damage);

CREATE TRIGGER body_replaced AFTER UPDATE OF body ON bodies BEGIN
    UPDATE entries SET bytes = bytes + length(new.body) - length(old.body)
    WHERE id = (SELECT entry FROM saves WHERE id = new.save);
END;

-- Sealed, since it may hold the values that it wrote.
ALTER TABLE entries ADD COLUMN command_line BLOB;
-- The `run` that it was in, or empty.
ALTER TABLE entries ADD COLUMN session TEXT NOT NULL DEFAULT '';
-- The entry that it reverses.
ALTER TABLE entries ADD COLUMN undoes INTEGER;
-- A controller made it, so it makes room before a person's entries do.
ALTER TABLE entries ADD COLUMN is_automatic INTEGER NOT NULL DEFAULT 0;
CREATE INDEX entries_by_session ON entries (session) WHERE session != '';
CREATE INDEX entries_of_controllers ON entries (id) WHERE is_automatic;
