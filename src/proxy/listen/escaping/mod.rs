//! Escapes, before hyper sees them, the bytes of a URL that the `http` crate would drop or refuse.
//!
//! To the apiserver a raw `#` is text. The `http` crate cuts the URL there and keeps no trace of it, so
//! `DELETE configmaps/#x` would reach our layers as `DELETE configmaps/`. Only the connection's bytes show it.

mod frame;
mod hpack;
mod http1;
mod http2;
mod step;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use self::frame::PREFACE;
use self::step::Step;

/// The reader for a connection, which its first bytes choose.
enum Protocol {
    Unknown,
    Http1(http1::Reader),
    Http2(Box<http2::Reader>),
}

/// The bytes that a client sends, with each URL escaped.
struct Filter {
    protocol: Protocol,
    /// The start of a line or a frame whose end has not come.
    held: Vec<u8>,
    /// How many of the next bytes hold no URL, and so pass unread.
    passing: u64,
}

impl Filter {
    fn new() -> Self {
        Self { protocol: Protocol::Unknown, held: Vec::new(), passing: 0 }
    }

    /// Whether the next `count` bytes go on as they are, in which case they are accounted for.
    fn skip(&mut self, count: usize) -> bool {
        let left = self.passing.checked_sub(count as u64);
        self.passing = left.unwrap_or(self.passing);
        left.is_some()
    }

    fn feed(&mut self, input: &[u8]) -> io::Result<Vec<u8>> {
        let mut held = std::mem::take(&mut self.held);
        held.extend(input);
        let (mut rest, mut output) = (&held[..], Vec::with_capacity(input.len()));
        loop {
            let (passed, after) = rest.split_at(self.passing.min(rest.len() as u64) as usize);
            output.extend(passed);
            self.passing -= passed.len() as u64;
            rest = after;
            let Some(step) = self.step(rest, &mut output)? else { break };
            (rest, self.passing) = (&rest[step.used..], step.then_pass);
        }
        if !rest.is_empty() {
            held.drain(..held.len() - rest.len());
            self.held = held;
        }
        Ok(output)
    }

    /// `None` if it needs more input.
    fn step(&mut self, input: &[u8], output: &mut Vec<u8>) -> io::Result<Option<Step>> {
        match &mut self.protocol {
            Protocol::Http1(reader) => Ok(reader.step(input, output)),
            Protocol::Http2(reader) => reader.step(input, output),
            // hyper chooses by the preface too, whatever TLS negotiated.
            Protocol::Unknown => {
                if input.starts_with(PREFACE) {
                    self.protocol = Protocol::Http2(Box::default());
                    return Ok(Some(Step { used: 0, then_pass: PREFACE.len() as u64 }));
                }
                if PREFACE.starts_with(input) {
                    return Ok(None);
                }
                self.protocol = Protocol::Http1(http1::Reader::RequestLine);
                self.step(input, output)
            }
        }
    }
}

/// A client's connection, read through a [`Filter`].
pub struct Escaping<T> {
    inner: T,
    filter: Filter,
    unread: Bytes,
    /// Whether the last write or flush found that the client has stopped reading.
    pub is_full: Arc<AtomicBool>,
}

impl<T> Escaping<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, filter: Filter::new(), unread: Bytes::new(), is_full: Arc::default() }
    }

    fn note_fullness<R>(&self, polled: Poll<R>) -> Poll<R> {
        self.is_full.store(polled.is_pending(), Relaxed);
        polled
    }
}

/// It gives one TLS record at a time, which also keeps hyper from growing its buffer for each upload.
impl<T: AsyncBufRead + Unpin> AsyncRead for Escaping<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { inner, filter, unread, .. } = self.get_mut();
        while unread.is_empty() {
            let read = ready!(Pin::new(&mut *inner).poll_fill_buf(cx))?;
            let count = read.len().min(out.remaining());
            if filter.skip(count) {
                out.put_slice(&read[..count]);
                Pin::new(inner).consume(count);
                return Poll::Ready(Ok(()));
            }
            *unread = filter.feed(&read[..count])?.into();
            Pin::new(&mut *inner).consume(count);
        }
        out.put_slice(&unread.split_to(unread.len().min(out.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Escaping<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.inner).poll_write_vectored(cx, parts);
        self.note_fullness(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.inner).poll_flush(cx);
        self.note_fullness(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests;
