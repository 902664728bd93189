//! The body of an answer.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http_body::Frame;

use crate::cluster::body::BoxError;

/// Each chunk that is read reopens the stream's flow-control window by as much.
pub struct Download {
    pub stream: RecvStream,
    /// Set at each chunk: data shows that the server is alive, so it needs no ping.
    pub has_heard: Arc<AtomicBool>,
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { stream, has_heard } = self.get_mut();
        let Some(chunk) = ready!(stream.poll_data(cx)?) else {
            return stream.poll_trailers(cx)?.map(|trailers| trailers.map(Frame::trailers).map(Ok));
        };
        has_heard.store(true, Relaxed);
        _ = stream.flow_control().release_capacity(chunk.len());
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}
