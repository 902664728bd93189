//! The pages of a database, as its log last committed them. See <https://sqlite.org/fileformat2.html>.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Every store is made with it, so the header that says so need not be whole.
pub const PAGE_BYTES: usize = 4096;
const LOG_HEAD: usize = 32;
const FRAME_HEAD: usize = 24;

/// A database and its log, only for reading.
pub struct Pages {
    database: File,
    log: Option<File>,
    /// Where the log has a later copy of a page.
    in_log: HashMap<u32, u64>,
    pub count: u32,
}

impl Pages {
    pub fn open(database: &Path, log: &Path) -> io::Result<Self> {
        let database = File::open(database)?;
        let count = database.metadata()?.len().div_ceil(PAGE_BYTES as u64).try_into().unwrap_or(u32::MAX);
        let log = match File::open(log) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        let mut pages = Self { database, log, in_log: HashMap::new(), count };
        pages.replay_log();
        Ok(pages)
    }

    /// They count from 1. `None` if it is cut off, or the disk cannot give it.
    pub fn get(&self, number: u32) -> Option<Vec<u8>> {
        let (file, offset) = match self.in_log.get(&number) {
            Some(offset) => (self.log.as_ref()?, *offset),
            None => (&self.database, u64::from(number.checked_sub(1)?) * PAGE_BYTES as u64),
        };
        let mut page = vec![0; PAGE_BYTES];
        file.read_exact_at(&mut page, offset).ok().map(|()| page)
    }

    /// As SQLite does: up to the last commit before the first frame that fails its running checksum.
    fn replay_log(&mut self) {
        let (mut head, mut frame) = ([0; LOG_HEAD], [0; FRAME_HEAD + PAGE_BYTES]);
        let Some(log) = self.log.as_ref().filter(|log| log.read_exact_at(&mut head, 0).is_ok()) else {
            return;
        };
        let word = if head[3] & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
        let add = |sums: [u32; 2], bytes: &[u8]| {
            bytes.as_chunks::<4>().0.as_chunks::<2>().0.iter().fold(sums, |[first, second], [a, b]| {
                let first = first.wrapping_add(word(*a)).wrapping_add(second);
                [first, second.wrapping_add(word(*b)).wrapping_add(first)]
            })
        };
        let (mut sums, mut uncommitted) = (add([0; 2], &head[..24]), Vec::new());
        for offset in (LOG_HEAD as u64..).step_by(frame.len()) {
            if log.read_exact_at(&mut frame, offset).is_err() {
                return;
            }
            let field = |index: usize| u32::from_be_bytes(frame.as_chunks().0[index]);
            sums = add(add(sums, &frame[..8]), &frame[FRAME_HEAD..]);
            let has_salt = frame[8..16] == head[16..24];
            if !has_salt || sums != [field(4), field(5)] {
                return;
            }
            uncommitted.push((field(0), offset + FRAME_HEAD as u64));
            // A commit has the database's length.
            if field(1) > 0 {
                self.in_log.extend(uncommitted.drain(..));
                self.count = field(1);
            }
        }
    }
}
