-- What `kubepawl allow` has lifted. Times are milliseconds of the wall clock. A row outlasts its grant, as a record.
CREATE TABLE grants (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    cluster TEXT NOT NULL,
    -- One of these two is empty.
    guard TEXT NOT NULL,
    uid TEXT NOT NULL,
    object TEXT NOT NULL,
    namespace TEXT NOT NULL,
    granted_by TEXT NOT NULL,
    created INTEGER NOT NULL,
    expires INTEGER NOT NULL
) STRICT;
