//! mimalloc turns Linux's transparent huge pages off before `main`, and every descendant would inherit that.

/// Runs `start` with huge pages allowed, so that a child that it spawns gets the system's setting.
#[cfg(target_os = "linux")]
pub fn allowed_in<T>(start: impl FnOnce() -> T) -> T {
    use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

    let were_disabled = transparent_huge_pages_are_disabled().unwrap_or(false);
    _ = disable_transparent_huge_pages(false);
    let started = start();
    _ = disable_transparent_huge_pages(were_disabled);
    started
}

#[cfg(not(target_os = "linux"))]
pub fn allowed_in<T>(start: impl FnOnce() -> T) -> T {
    start()
}
