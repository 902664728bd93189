//! The budget's transactions. All of this runs on the store's thread.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::{Connection, Transaction};

use super::clock::{self, Millis, millis};
use super::flights::{self, Flight};
use super::latch_file::LatchFile;
use super::limits::{self, Record};
use super::summary::{Remembered, Summary};
use super::window::{self, Objects, Window};
use crate::policy::rules::limit::{Claim, Limit, Standing};
use crate::policy::rules::units::Period;
use crate::store;
use crate::store::migrations::latches::{self, Shut};
use crate::store::presence::Presence;

/// State that the store's thread shares with requests. Never locked across I/O.
#[derive(Default)]
pub struct Notes {
    /// Latches that hold in this process, and are on no disk yet.
    pub unsaved: HashSet<String>,
    /// For each limit that damage has shut, the report of it.
    pub damage: HashMap<String, String>,
}

/// One cluster's part of the store.
pub struct Ledger {
    dir: PathBuf,
    cluster: String,
    /// The `budget.json` of an earlier release, until it has been imported.
    legacy_file: Option<PathBuf>,
    notes: Arc<Mutex<Notes>>,
    presence: Option<Presence>,
    reservations: i64,
}

impl Ledger {
    pub fn new(
        dir: PathBuf,
        cluster: String,
        legacy_file: Option<PathBuf>,
        notes: Arc<Mutex<Notes>>,
    ) -> Self {
        Self { dir, cluster, legacy_file, notes, presence: None, reservations: 0 }
    }

    pub fn standings(&mut self, db: &mut Connection, claims: &[Claim]) -> Result<Vec<Standing>> {
        let (db, now) = self.begin(db)?;
        let standings = self.each_standing(&db, claims, now)?;
        commit_if_possible(db);
        Ok(standings)
    }

    pub fn reserve(
        &mut self,
        db: &mut Connection,
        claims: &[Claim],
        regardless: bool,
    ) -> Result<(Vec<Standing>, Option<Flight>)> {
        let (db, now) = self.begin(db)?;
        let mut records = Vec::new();
        for claim in claims.iter().filter(|claim| needs_store(&claim.limit)) {
            records.push((self.define(&db, &claim.limit, now)?, claim));
        }
        let standings = self.each_standing(&db, claims, now)?;
        if !regardless && !standings.iter().zip(claims).all(|(standing, claim)| standing.admits(&claim.limit))
        {
            commit_if_possible(db);
            return Ok((standings, None));
        }
        let flight = self.next_flight()?;
        for (record, claim) in records {
            let window = Window { db: &db, record: &record, per: millis(claim.limit.per.0), now };
            flight.mark(&window, &Objects::of(claim))?;
        }
        db.commit()?;
        Ok((standings, Some(flight)))
    }

    pub fn settle(&mut self, db: &mut Connection, flight: Option<&Flight>, deleted: &[Claim]) -> Result<()> {
        let (db, now) = self.begin(db)?;
        if let Some(flight) = flight {
            flight.unmark(&db)?;
        }
        for claim in deleted {
            let record = self.define(&db, &claim.limit, now)?;
            Window { db: &db, record: &record, per: millis(claim.limit.per.0), now }
                .charge(&Objects::of(claim))?;
        }
        Ok(db.commit()?)
    }

    pub fn abandon(&mut self, db: &mut Connection, flight: &Flight) -> Result<()> {
        let (db, now) = self.begin(db)?;
        flight.assume_deleted(&db, now)?;
        Ok(db.commit()?)
    }

    pub fn latch(&mut self, db: &mut Connection, limit: &Limit) -> Result<()> {
        store::durably(db, |db| {
            let (db, _) = self.begin(db)?;
            limits::shut(&db, &limits::define(&db, &self.cluster, limit)?)?;
            Ok(db.commit()?)
        })
    }

    /// The latch is open only once every copy of it is, so a failure at any step leaves it shut.
    pub fn reset(&mut self, db: &mut Connection, name: &str) -> Result<bool> {
        let (db, _) = self.begin(db)?;
        let record = limits::find_or_add(&db, &self.cluster, name)?;
        let was_latched = self.is_latched(name, record.latched)?;
        limits::open(&db, &record)?;
        window::empty(&db, &record)?;
        db.commit()?;
        self.latch_file(name).open()?;
        let mut notes = self.notes.lock();
        notes.unsaved.remove(name);
        notes.damage.remove(name);
        Ok(was_latched)
    }

    pub fn remember(&mut self, db: &mut Connection, limits: &[Limit]) -> Result<()> {
        let (db, now) = self.begin(db)?;
        for limit in limits {
            self.define(&db, limit, now)?;
        }
        window::prune_all(&db, now)?;
        Ok(db.commit()?)
    }

    pub fn summary(&mut self, db: &mut Connection) -> Result<Summary> {
        let (db, now) = self.begin(db)?;
        let mut remembered = Vec::new();
        let records = limits::all(&db, &self.cluster)?;
        let still_matters = records.iter().all(|record| record.max.is_none())
            || records.iter().any(|record| record.damage.is_some());
        for record in records {
            let window = Window { db: &db, record: &record, per: record.per.unwrap_or(0), now };
            remembered.push(Remembered {
                used: window.used()?,
                // Shown even if the last policy has `latch: false`: another proxy's policy may still have it on.
                latched: self.is_latched(&record.name, record.latched)?,
                max: record.max,
                per: record.per.map(clock::duration).map(Period),
                name: record.name,
            });
        }
        let damage = limits::damage(&db, &self.cluster)?.filter(|_| still_matters);
        commit_if_possible(db);
        Ok(Summary { limits: remembered, damage })
    }

    /// Starts a transaction, charges the flights that nobody will settle, and returns the time.
    fn begin<'a>(&mut self, db: &'a mut Connection) -> Result<(Transaction<'a>, Millis)> {
        if let Some(file) = &self.legacy_file {
            latches::import(db, file, |db, shut| match shut {
                Shut::Named(name) => Ok(limits::shut(db, &limits::find_or_add(db, &self.cluster, name)?)?),
                Shut::All(report) => Ok(limits::shut_all(db, &self.cluster, report)?),
            })?;
            self.legacy_file = None;
        }
        let db = store::begin(db)?;
        let now = clock::now(&db)?;
        flights::charge_orphans(&db, &self.dir, now)?;
        Ok((db, now))
    }

    /// Stores the limit's definition and prunes its window. Its latch file is made now, while the disk has room.
    fn define(&self, db: &Connection, limit: &Limit, now: Millis) -> Result<Record> {
        let record = limits::define(db, &self.cluster, limit)?;
        window::prune(db, &record, now)?;
        if limit.latch {
            self.latch_file(&limit.name).prepare()?;
        }
        Ok(record)
    }

    fn each_standing(&self, db: &Connection, claims: &[Claim], now: Millis) -> Result<Vec<Standing>> {
        claims.iter().map(|claim| self.standing(db, claim, now)).collect()
    }

    fn standing(&self, db: &Connection, claim: &Claim, now: Millis) -> Result<Standing> {
        let limit = &claim.limit;
        if !needs_store(limit) {
            return Ok(standing_when_empty(claim));
        }
        let (standing, stored, damage) = match limits::find(db, &self.cluster, &limit.name)? {
            Some(record) => {
                let window = Window { db, record: &record, per: millis(limit.per.0), now };
                (window.standing(claim)?, record.latched, record.damage)
            }
            None => {
                let damage = limits::damage(db, &self.cluster)?;
                (standing_when_empty(claim), damage.is_some(), damage)
            }
        };
        match damage {
            Some(report) => self.notes.lock().damage.insert(limit.name.clone(), report),
            None => self.notes.lock().damage.remove(&limit.name),
        };
        Ok(Standing { latched: limit.latch && self.is_latched(&limit.name, stored)?, ..standing })
    }

    fn is_latched(&self, name: &str, in_database: bool) -> Result<bool> {
        let in_memory = self.notes.lock().unsaved.contains(name);
        Ok(in_database || in_memory || self.latch_file(name).is_shut()?)
    }

    fn latch_file(&self, name: &str) -> LatchFile {
        LatchFile::new(&self.dir, &self.cluster, name)
    }

    fn next_flight(&mut self) -> Result<Flight> {
        // If its file was removed, others would take this process for dead.
        let current = self.presence.take().filter(|own| !store::presence::has_ended(&self.dir, &own.id));
        let presence = current.map_or_else(|| Presence::announce(&self.dir), Ok)?;
        self.reservations += 1;
        Ok(Flight { owner: self.presence.insert(presence).id.clone(), reservation: self.reservations })
    }
}

/// For a transaction that only tidied up, which the next can do again. A full disk must not hide its answer.
fn commit_if_possible(transaction: Transaction<'_>) {
    _ = transaction.commit();
}

/// A limit with max 0 refuses everything, and so has nothing to remember.
pub fn needs_store(limit: &Limit) -> bool {
    limit.max > 0 && !limit.shared
}

/// Where a claim stands against a limit that has counted nothing.
pub fn standing_when_empty(claim: &Claim) -> Standing {
    let wanted = Objects::of(claim).count();
    let frees_in = if wanted > claim.limit.max as usize { claim.limit.per.0 } else { Duration::ZERO };
    Standing { wanted, frees_in, ..Standing::default() }
}
