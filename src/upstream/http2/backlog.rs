//! What has arrived for watches and is not yet read.
//!
//! HTTP/2 cannot take a window back, so watches that once were read fast can together be sent more than was lent.
//! Past a bound we stop reading. If that does not help, the fullest are cut, as the apiserver cuts a slow watcher.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use h2::RecvStream;
use parking_lot::Mutex;

use super::window::{BASE, STORE};

/// How long other watches wait for readers that have fallen behind.
const PATIENCE: Duration = Duration::from_millis(250);
/// Counting takes a lock for each stream.
const COUNT_EVERY: Duration = Duration::from_millis(1);

/// The unread part of one answer.
pub struct Backlog {
    /// `None` once it is cut.
    pub stream: Option<RecvStream>,
    pub memory_per_byte: f64,
}

impl Backlog {
    pub fn of(stream: RecvStream) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { stream: Some(stream), memory_per_byte: 1.0 }))
    }

    /// Beyond what every stream may hold.
    fn memory(&mut self) -> u64 {
        let unread = self.stream.as_mut().map_or(0, |stream| stream.flow_control().used_capacity());
        ((unread as u64).saturating_sub(BASE) as f64 * self.memory_per_byte) as u64
    }
}

/// Those of the watches that have borrowed.
#[derive(Default)]
pub struct Backlogs(Mutex<Vec<Weak<Mutex<Backlog>>>>);

impl Backlogs {
    pub fn add(&self, backlog: &Arc<Mutex<Backlog>>) {
        self.0.lock().push(Arc::downgrade(backlog));
    }

    /// Runs a connection to its end, but not while the backlogs are over the bound.
    pub async fn bound(&self, mut connection: impl Future + Unpin) {
        let mut counted = Instant::now();
        loop {
            // It needs no waker, since only the connection's own work makes them grow.
            let until_over = std::future::poll_fn(|_| {
                let is_due = counted.elapsed() >= COUNT_EVERY;
                if is_due {
                    counted = Instant::now();
                }
                if is_due && self.memory() > STORE { ().into() } else { std::task::Poll::Pending }
            });
            tokio::select! {
                biased;
                () = until_over => self.make_room().await,
                _ = &mut connection => return,
            }
        }
    }

    async fn make_room(&self) {
        let started = Instant::now();
        while self.memory() > STORE {
            if started.elapsed() >= PATIENCE {
                return self.cut_fullest();
            }
            tokio::time::sleep(COUNT_EVERY).await;
        }
    }

    /// Down to half, so that the next wait is some way off.
    fn cut_fullest(&self) {
        while self.memory() > STORE / 2 {
            let fullest = self.live().into_iter().max_by_key(|backlog| backlog.lock().memory());
            fullest.inspect(|backlog| backlog.lock().stream = None);
            tracing::warn!(
                "cut a watch whose client has stopped reading it; the client will have to list again"
            );
        }
    }

    fn memory(&self) -> u64 {
        self.live().iter().map(|backlog| backlog.lock().memory()).sum()
    }

    fn live(&self) -> Vec<Arc<Mutex<Backlog>>> {
        let mut all = self.0.lock();
        all.retain(|backlog| backlog.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http::{Request, Response};

    use super::*;

    /// A server sends each of four unread streams this much, and then answers a fifth. How many were cut?
    async fn cut_of_four(bytes: usize) -> usize {
        let (near, far) = tokio::io::duplex(1 << 16);
        let mut client = h2::client::Builder::new();
        let client = client.initial_window_size(1 << 30).initial_connection_window_size(1 << 30);
        let (mut sender, connection) = client.handshake::<_, Bytes>(near).await.unwrap();
        let backlogs = Arc::new(Backlogs::default());
        let own = backlogs.clone();
        tokio::spawn(async move { own.bound(connection).await });
        let (accepted, mut answers) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut server = h2::server::handshake(far).await.unwrap();
            while let Some(Ok((_, mut respond))) = server.accept().await {
                accepted.send(respond.send_response(Response::new(()), false).unwrap()).unwrap();
            }
        });
        let mut ask = async || {
            let request = Request::get("https://server/").body(()).unwrap();
            sender.send_request(request, true).unwrap().0.await.unwrap().into_body()
        };
        let mut unread = Vec::new();
        for _ in 0..4 {
            let backlog = Backlog::of(ask().await);
            backlogs.add(&backlog);
            answers.recv().await.unwrap().send_data(vec![0; bytes].into(), true).unwrap();
            unread.push(backlog);
        }
        // Streams take turns, so the others have ended when this longer one has.
        let mut read = ask().await;
        answers.recv().await.unwrap().send_data(vec![0; 2 * bytes].into(), true).unwrap();
        let mut taken = 0;
        while let Some(chunk) = read.data().await {
            taken += chunk.unwrap().len();
        }
        assert!(taken == 2 * bytes && backlogs.memory() <= STORE);
        unread.iter().filter(|backlog| backlog.lock().stream.is_none()).count()
    }

    #[tokio::test]
    async fn unread_watches_are_cut_only_past_the_bound_and_a_read_one_gets_all() {
        assert_eq!(cut_of_four(4 << 20).await, 0);
        assert!((2..4).contains(&cut_of_four(7 << 20).await));
    }
}
