-- A grant is for one action, and for one command. Those from before this version keep their meaning until they end.

-- Empty for any.
ALTER TABLE grants ADD COLUMN action TEXT NOT NULL DEFAULT '';
ALTER TABLE grants ADD COLUMN is_single_use INTEGER NOT NULL DEFAULT 0;
-- A digest of the command that has used it, or NULL.
ALTER TABLE grants ADD COLUMN used_by TEXT;
