//! Copies what can be read of a damaged database into a new one.
//!
//! A query stops at the first bad page, and finds nothing without the header, the schema or a table's root. SQLite's
//! recovery extension does not, but rusqlite does not build it. So this does as that does: it reads the rows off
//! every page, and tells their tables by their columns' types. The store overwrites the pages that it frees, so
//! nothing that was deleted comes back.

mod pages;
mod rows;

use std::collections::HashMap;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::types::{Type, Value};
use rusqlite::{Connection, params, params_from_iter};

pub use self::pages::PAGE_BYTES;
use self::pages::Pages;
use self::rows::Row;
use super::checksum::is_intact;

/// Fills `db`, which has only its schema. Returns what was salvaged, in words.
pub fn salvage(damaged: &Path, its_log: &Path, db: &Connection) -> anyhow::Result<String> {
    let (pages, tables) = (Pages::open(damaged, its_log)?, Table::all(db)?);
    // Rows come in any order, so what the triggers count is counted afterwards.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    let (db, mut last_ids) = (db.unchecked_transaction()?, HashMap::new());
    // The first has only the schema.
    for page in (2..=pages.count).filter_map(|number| pages.get(number)) {
        for row in rows::on(&page, &pages) {
            if let [Value::Text(table), Value::Integer(last)] = &row.values[..] {
                last_ids.insert(table.clone(), *last);
            } else if let Some(table) = Table::of(&row, &tables).filter(|table| table.is_sound(&row)) {
                table.insert(&db, row)?;
            }
        }
    }
    // An ID that a person has seen must not come to mean something else.
    for (table, last) in last_ids {
        let raise = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1";
        if db.execute(raise, params![table, last])? == 0 {
            db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", params![table, last])?;
        }
    }
    db.execute_batch(include_str!("repair.sql"))?;
    let counts = "SELECT (SELECT count(*) FROM entries), (SELECT count(*) FROM partial),
        (SELECT count(*) FROM grants), (SELECT count(*) FROM limits)";
    let (entries, partial, grants, limits): (i64, i64, i64, i64) =
        db.query_row(counts, [], |row| row.try_into())?;
    db.commit()?;
    Ok(format!("entries: {entries} ({partial} only in part), grants: {grants}, budgets: {limits}"))
}

struct Table {
    name: String,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    kind: Type,
    is_row_id: bool,
    may_be_null: bool,
    has_default: bool,
}

impl Table {
    fn all(db: &Connection) -> rusqlite::Result<Vec<Self>> {
        let column = |row: &rusqlite::Row<'_>| {
            let kind = match row.get_ref("type")?.as_str()? {
                "INTEGER" => Type::Integer,
                "BLOB" => Type::Blob,
                _ => Type::Text,
            };
            Ok(Column {
                name: row.get("name")?,
                kind,
                is_row_id: row.get("pk")?,
                may_be_null: !row.get::<_, bool>("notnull")?,
                has_default: row.get::<_, Option<String>>("dflt_value")?.is_some(),
            })
        };
        let mut names =
            db.prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'")?;
        let mut columns = db.prepare("SELECT * FROM pragma_table_info(?)")?;
        let table = |name: rusqlite::Result<String>| {
            let name = name?;
            Ok(Self { columns: columns.query_map([&name], column)?.collect::<Result<_, _>>()?, name })
        };
        names.query_map([], |row| row.get(0))?.map(table).collect()
    }

    /// Of the tables that it fits, the one from which it lacks the fewest columns.
    fn of<'a>(row: &Row, tables: &'a [Self]) -> Option<&'a Self> {
        tables.iter().filter(|table| table.fits(&row.values)).min_by_key(|table| table.columns.len())
    }

    fn fits(&self, values: &[Value]) -> bool {
        let fits = |(index, column): (usize, &Column)| match values.get(index) {
            None => column.may_be_null || column.has_default,
            Some(Value::Null) => column.may_be_null,
            Some(value) => value.data_type() == column.kind && !column.is_row_id,
        };
        values.len() <= self.columns.len() && self.columns.iter().enumerate().all(fits)
    }

    fn is_sound(&self, row: &Row) -> bool {
        match (self.name.as_str(), &row.values[..]) {
            ("bodies", [_, _, Value::Blob(body), Value::Integer(checksum), ..]) => {
                is_intact(body, Some(*checksum))
            }
            ("bodies", [_, _, Value::Blob(body), ..]) => is_intact(body, None),
            _ => true,
        }
    }

    fn insert(&self, db: &Connection, Row { id, values }: Row) -> rusqlite::Result<()> {
        let own = self.columns.iter().zip(values).filter(|(column, _)| !column.is_row_id);
        let own = own.map(|(column, value)| (column.name.as_str(), value));
        let (names, values): (Vec<_>, Vec<_>) = own.chain([("rowid", id.into())]).unzip();
        let (names, marks) = (names.join(r#"", ""#), vec!["?"; values.len()].join(", "));
        let insert = format!(r#"INSERT OR REPLACE INTO {} ("{names}") VALUES ({marks})"#, self.name);
        db.prepare_cached(&insert)?.execute(params_from_iter(values)).map(drop)
    }
}
