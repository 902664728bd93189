//! The salvage of a damaged store: no page or log makes it panic, loop or allocate without bound.
#![no_main]

#[path = "../../../src/store/salvage"]
mod salvage {
    pub mod pages;
    pub mod rows;
}

use salvage::pages::{PAGE_BYTES, Pages};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let (database, log) = (dir.path().join("db"), dir.path().join("log"));
    let content: Vec<_> = input.iter().copied().cycle().take(3 * PAGE_BYTES).collect();
    [&database, &log].iter().for_each(|file| std::fs::write(file, &content).unwrap());
    let pages = Pages::open(&database, &log).unwrap();
    for page in (1..=3).filter_map(|number| pages.get(number)) {
        for row in salvage::rows::on(&page, &pages) {
            std::hint::black_box((row.id, row.values, pages.count));
        }
    }
});
