//! How far ahead of its reader the server may send a watch.
//!
//! Far from the apiserver, a stream moves one window in each round trip. But a window that is not read is memory.
//! So each stream has a small one, and borrows more, from a bounded store, for as long as its reader keeps up.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What every stream has.
pub const BASE: u64 = 128 << 10;
const LARGEST: u64 = 8 << 20;
const GROWTH: u64 = 16;
/// What the streams of one pool may borrow together.
pub const STORE: u64 = 16 << 20;
/// client-go takes 4 MiB of a stream that its program never reads, so only what goes beyond shows a reader.
const SHOWS_A_READER: u64 = (4 << 20) + (256 << 10);
/// What h2 spends on keeping a frame, however small it is.
const PER_FRAME: u64 = 400;
/// A stream whose reader has waited this long holds nothing. Its loan cannot be taken back, but no longer counts.
/// `backlog` bounds what may come of that.
const QUIET: Duration = Duration::from_secs(1);

/// The window of what is no watch. A small answer queues behind all that the others may send, so near the server it
/// is only what keeps the line busy. From 8 ms on, this is client-go's 4 MiB.
pub fn fixed(round_trip: Duration) -> u32 {
    ((round_trip.as_micros() / 500).clamp(1, 16) as u32) << 18
}

/// The store of window that streams borrow from.
#[derive(Default)]
pub struct Lender {
    loans: Mutex<Vec<Weak<Mutex<Loan>>>>,
}

/// The memory for what the server may send, or has sent, of one stream beyond [`BASE`].
#[derive(Default)]
struct Loan {
    bytes: u64,
    dry_since: Option<Instant>,
}

impl Lender {
    /// What is lent to others than `own`.
    fn lent(&self, own: &Arc<Mutex<Loan>>, now: Instant) -> u64 {
        let mut loans = self.loans.lock();
        loans.retain(|loan| loan.strong_count() > 0);
        let others = loans.iter().filter_map(Weak::upgrade).filter(|loan| !Arc::ptr_eq(loan, own));
        let counted = |loan: &Loan| {
            if loan.dry_since.is_some_and(|since| now - since >= QUIET) { 0 } else { loan.bytes }
        };
        others.map(|loan| counted(&loan.lock())).sum()
    }

    fn open_loan(&self) -> Arc<Mutex<Loan>> {
        let loan = Arc::default();
        self.loans.lock().push(Arc::downgrade(&loan));
        loan
    }
}

/// One stream's window. Offsets count from the start of its body.
pub struct Window {
    lender: Arc<Lender>,
    loan: Option<Arc<Mutex<Loan>>>,
    round_trip: Duration,
    /// What it would have if the store were endless.
    wanted: u64,
    taken: u64,
    frames: u64,
    granted: u64,
    next_grant: u64,
    last_grant: Instant,
}

impl Window {
    /// `asked` is when the request was sent, and `now` when its answer began.
    pub fn new(lender: Arc<Lender>, asked: Instant, now: Instant) -> Self {
        Self {
            lender,
            loan: None,
            round_trip: now - asked,
            wanted: BASE,
            taken: 0,
            frames: 0,
            granted: BASE,
            next_grant: BASE / 2,
            last_grant: now,
        }
    }

    /// The reader has taken a frame. Returns what the server is to be granted for it.
    pub fn took(&mut self, bytes: u64, now: impl Fn() -> Instant) -> Option<u64> {
        self.taken += bytes;
        self.frames += 1;
        let before = self.granted;
        if self.taken >= self.next_grant {
            self.grant(now());
        }
        if let Some(loan) = &self.loan {
            let ahead = self.granted.saturating_sub(self.taken + BASE);
            *loan.lock() = Loan { bytes: (ahead as f64 * self.memory_per_byte()) as u64, dry_since: None };
        }
        Some(self.granted - before).filter(|more| *more > 0)
    }

    pub fn has_borrowed(&self) -> bool {
        self.loan.is_some()
    }

    /// The reader has taken all that there is.
    pub fn ran_dry(&self, now: impl Fn() -> Instant) {
        if let Some(loan) = &self.loan {
            loan.lock().dry_since.get_or_insert_with(now);
        }
    }

    fn grant(&mut self, now: Instant) {
        let took = now - std::mem::replace(&mut self.last_grant, now);
        if took < 2 * self.round_trip {
            self.wanted = (self.wanted * GROWTH).min(LARGEST);
        } else if took > 8 * self.round_trip {
            self.wanted = (self.wanted / GROWTH).max(BASE);
        }
        self.granted = self.granted.max(self.taken + BASE + self.borrow(now));
        // What is taken and not yet granted again is lost to the next round trip.
        self.next_grant = self.taken + ((self.granted - self.taken) / 8).max(BASE / 2);
        if self.taken < SHOWS_A_READER {
            self.next_grant = self.next_grant.min(SHOWS_A_READER);
        }
    }

    /// At most half of what is left, so that the next stream finds some. Those that may be unread share half the store.
    fn borrow(&mut self, now: Instant) -> u64 {
        if self.wanted == BASE {
            return 0;
        }
        let lent = self.lender.lent(self.loan.get_or_insert_with(|| self.lender.open_loan()), now);
        let (store, wanted) = match SHOWS_A_READER.saturating_sub(self.taken) {
            0 => (STORE, self.wanted),
            to_go => (STORE / 2, self.wanted.min(to_go)),
        };
        wanted
            .saturating_sub(BASE)
            .min((store.saturating_sub(lent) as f64 / 2.0 / self.memory_per_byte()) as u64)
    }

    /// If the frames to come are like those so far.
    pub fn memory_per_byte(&self) -> f64 {
        1.0 + (self.frames * PER_FRAME) as f64 / self.taken.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(50);
    const FRAME: u64 = 16 << 10;

    /// A server that always has more, and a clock.
    struct Link {
        lender: Arc<Lender>,
        now: Instant,
    }

    impl Link {
        fn new() -> Self {
            Self { lender: Arc::default(), now: Instant::now() }
        }

        /// A new stream whose reader stops after `bytes`, and how many round trips that took.
        fn read(&mut self, bytes: u64) -> (Window, u32) {
            let mut window = Window::new(self.lender.clone(), self.now, self.now + ROUND_TRIP);
            let mut round_trips = 0;
            while window.taken < bytes {
                (self.now, round_trips) = (self.now + ROUND_TRIP, round_trips + 1);
                let arrived = window.granted.min(bytes);
                while window.taken < arrived {
                    window.took(FRAME.min(arrived - window.taken), || self.now);
                }
            }
            (window, round_trips)
        }
    }

    fn held(windows: &[Window]) -> u64 {
        windows.iter().map(|window| window.granted - window.taken).sum()
    }

    #[test]
    fn a_list_has_client_gos_window_far_away_and_less_nearby() {
        let windows = [0, 1, 8, 100_000].map(|millis| fixed(Duration::from_millis(millis)));
        assert_eq!(windows, [256 << 10, 512 << 10, 4 << 20, 4 << 20]);
    }

    #[test]
    fn a_reader_needs_no_more_round_trips_than_client_go_would() {
        assert!(Link::new().read(32 << 20).1 <= 8);
    }

    #[test]
    fn streams_that_client_go_leaves_unread_hold_little_and_slow_no_reader() {
        let mut link = Link::new();
        let unread: Vec<_> = (0..50).map(|_| link.read((4 << 20) + (128 << 10)).0).collect();
        assert!(held(&unread) <= 50 * BASE);
        assert!(link.read(32 << 20).1 <= 8);
    }

    #[test]
    fn readers_that_stop_anywhere_hold_no_more_than_the_store() {
        for stop in [100 << 10, 2 << 20, 5 << 20, 20 << 20] {
            let mut link = Link::new();
            let stopped: Vec<_> = (0..50).map(|_| link.read(stop).0).collect();
            assert!(held(&stopped) <= STORE + 50 * BASE, "{stop}");
        }
    }

    #[test]
    fn informers_that_have_caught_up_leave_the_store_to_the_next() {
        let (mut link, mut caught_up) = (Link::new(), Vec::new());
        for _ in 0..20 {
            let (window, round_trips) = link.read(32 << 20);
            assert!(round_trips <= 8);
            window.ran_dry(|| link.now);
            link.now += QUIET;
            caught_up.push(window);
        }
    }

    #[test]
    fn a_stream_that_slows_to_a_trickle_gives_its_loan_back() {
        let mut link = Link::new();
        let (mut window, _) = link.read(32 << 20);
        for _ in 0..2000 {
            link.now += Duration::from_secs(1);
            window.took(FRAME, || link.now);
        }
        assert!(held(&[window]) <= BASE);
    }
}
