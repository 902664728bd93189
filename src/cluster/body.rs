//! The one body type that passes through the proxy, in both directions.

use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;

/// Why a body broke off.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The body of a request or of an answer.
pub enum Body {
    /// Whole and in memory, so it can be sent again.
    Full(Bytes),
    Incoming(Incoming),
    Boxed(Pin<Box<dyn http_body::Body<Data = Bytes, Error = BoxError> + Send>>),
}

impl Body {
    pub fn empty() -> Self {
        Self::Full(Bytes::new())
    }

    pub fn boxed(body: impl http_body::Body<Data = Bytes, Error = BoxError> + Send + 'static) -> Self {
        Self::Boxed(Box::pin(body))
    }

    /// Reads to the end while `fits` accepts the size so far. A body that outgrows it is returned
    /// whole, as a stream; any other becomes [`Body::Full`].
    pub async fn buffer(mut self, mut fits: impl FnMut(usize) -> bool) -> Result<Self, BoxError> {
        if matches!(self, Self::Full(_)) {
            return Ok(self);
        }
        let mut whole = Vec::new();
        while let Some(frame) = self.frame().await {
            let Ok(data) = frame?.into_data() else { continue };
            whole.extend_from_slice(&data);
            if !fits(whole.len()) {
                let read = stream::iter([Ok(Frame::data(whole.into()))]);
                return Ok(Self::boxed(StreamBody::new(read.chain(BodyStream::new(self)))));
            }
        }
        Ok(Self::Full(whole.into_boxed_slice().into()))
    }

    pub fn as_full(&self) -> Option<&Bytes> {
        match self {
            Self::Full(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Lets `tap` see each frame before it is passed on.
    pub fn tapped(self, tap: impl Tap) -> Self {
        Self::boxed(Tapped { body: self, tap })
    }
}

/// Watches a body go by. It is dropped with the body, whether that ended or was abandoned.
pub trait Tap: Send + Unpin + 'static {
    fn data(&mut self, _chunk: &Bytes) {}

    fn failed(&mut self, _error: &BoxError) {}

    /// The body has ended cleanly. It may be told twice.
    fn ended(&mut self) {}

    /// Asked before each frame, which waits until it is ready.
    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Asked while the body has nothing to give. It may end the body, cleanly or not.
    fn poll_cut(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Pending
    }
}

/// A body, with the [`Tap`] that watches it.
struct Tapped<T> {
    body: Body,
    tap: T,
}

impl<T: Tap> http_body::Body for Tapped<T> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, tap } = self.get_mut();
        ready!(tap.poll_ready(cx));
        let polled = Pin::new(&mut *body).poll_frame(cx);
        match &polled {
            Poll::Ready(Some(Ok(frame))) => frame.data_ref().into_iter().for_each(|chunk| tap.data(chunk)),
            Poll::Ready(Some(Err(error))) => tap.failed(error),
            Poll::Ready(None) => {}
            Poll::Pending => return tap.poll_cut(cx).map(|cut| cut.err().map(Err)),
        }
        // A body of known length is not polled again after its last chunk.
        if matches!(polled, Poll::Ready(None))
            || matches!(polled, Poll::Ready(Some(Ok(_)))) && body.is_end_stream()
        {
            tap.ended();
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A whole answer without its gzip, if it has any. `None` if it is damaged or too large.
pub fn inflate(headers: &HeaderMap, body: &Bytes, limit: usize) -> Option<Bytes> {
    if is_gzipped(headers) { gunzip(body, limit) } else { Some(body.clone()) }
}

/// `None` if it is damaged or too large.
pub fn gunzip(zipped: &[u8], limit: usize) -> Option<Bytes> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(zipped).take(limit as u64 + 1).read_to_end(&mut plain).ok()?;
    (plain.len() <= limit).then(|| plain.into())
}

pub fn is_gzipped(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip")
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::Full(bytes)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Full(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Full(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Incoming(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Boxed(body) => body.as_mut().poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Full(bytes) => bytes.is_empty(),
            Self::Incoming(body) => body.is_end_stream(),
            Self::Boxed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Full(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Incoming(body) => body.size_hint(),
            Self::Boxed(body) => body.size_hint(),
        }
    }
}
