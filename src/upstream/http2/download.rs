//! The body of an answer.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use h2::RecvStream;
use http_body::Frame;

use super::window::Window;
use super::wire::Grants;
use crate::body::BoxError;

/// It makes room for more as it is read.
pub struct Download {
    pub stream: RecvStream,
    /// Without one, h2's own window holds.
    pub window: Option<(Window, Arc<Grants>)>,
    /// Spares the connection a ping.
    pub has_heard: Arc<AtomicBool>,
}

impl Download {
    fn took(&mut self, bytes: usize) {
        self.has_heard.store(true, Relaxed);
        _ = self.stream.flow_control().release_capacity(bytes);
        if let Some((window, grants)) = &mut self.window
            && let Some(more) = window.took(bytes as u64, Instant::now)
        {
            grants.send(self.stream.stream_id().as_u32(), more as u32);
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
        let this = self.get_mut();
        match this.stream.poll_data(cx)? {
            Poll::Ready(Some(chunk)) => {
                this.took(chunk.len());
                Poll::Ready(Some(Ok(Frame::data(chunk))))
            }
            Poll::Ready(None) => {
                this.stream.poll_trailers(cx)?.map(|trailers| trailers.map(Frame::trailers).map(Ok))
            }
            Poll::Pending => {
                this.window.iter().for_each(|(window, _)| window.ran_dry(Instant::now));
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}
