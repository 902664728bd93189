//! The body of an answer.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use http_body::Frame;
use parking_lot::Mutex;

use super::backlog::{Backlog, Backlogs};
use super::window::Window;
use super::wire::Grants;
use crate::body::BoxError;

/// It makes room for more as it is read.
pub struct Download {
    pub backlog: Arc<Mutex<Backlog>>,
    /// Without it, h2's own window holds.
    pub borrower: Option<Borrower>,
    /// Spares the connection a ping.
    pub has_heard: Arc<AtomicBool>,
}

/// A stream with a window of its own.
pub struct Borrower {
    pub window: Window,
    pub grants: Arc<Grants>,
    /// Only for a watch, which its client can take up again. A log is never cut, so its loan always counts.
    pub backlogs: Option<Arc<Backlogs>>,
}

impl Borrower {
    fn took(&mut self, bytes: usize, stream: u32, backlog: &Arc<Mutex<Backlog>>) {
        let had_borrowed = self.window.has_borrowed();
        if let Some(more) = self.window.took(bytes as u64, Instant::now) {
            self.grants.send(stream, more as u32);
            backlog.lock().memory_per_byte = self.window.memory_per_byte();
        }
        if !had_borrowed && self.window.has_borrowed() {
            self.backlogs.iter().for_each(|backlogs| backlogs.add(backlog));
        }
    }
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { backlog, borrower, has_heard } = self.get_mut();
        let mut unread = backlog.lock();
        let stream = unread.stream.as_mut().ok_or("the client fell too far behind the watch")?;
        match stream.poll_data(cx)? {
            Poll::Ready(Some(chunk)) => {
                has_heard.store(true, Relaxed);
                _ = stream.flow_control().release_capacity(chunk.len());
                if let Some(borrower) = borrower {
                    let id = stream.stream_id().as_u32();
                    drop(unread);
                    borrower.took(chunk.len(), id, backlog);
                }
                Poll::Ready(Some(Ok(Frame::data(chunk))))
            }
            Poll::Ready(None) => {
                stream.poll_trailers(cx)?.map(|trailers| trailers.map(Frame::trailers).map(Ok))
            }
            Poll::Pending => {
                if let Some(Borrower { window, backlogs: Some(_), .. }) = borrower {
                    window.ran_dry(Instant::now);
                }
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.backlog.lock().stream.as_ref().is_some_and(h2::RecvStream::is_end_stream)
    }
}
