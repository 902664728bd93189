//! Larger reads under TLS. rustls asks for 4 KiB at a time, which is a system call for each page of a list.
//!
//! tokio's `BufReader` would keep its 128 KiB for as long as a connection lives, and most are idle watches.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::pass_writes::pass_writes;

const SIZE: usize = 128 << 10;

thread_local! {
    /// Connections hold a buffer only while it has unread bytes, so an idle one costs nothing.
    static SPARE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A stream whose reads are buffered. Writes pass straight through.
pub struct ReadAhead<T> {
    inner: T,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl<T> ReadAhead<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, buffer: Vec::new(), unread: 0..0 }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadAhead<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            ready!(SPARE.with_borrow_mut(|spare| {
                spare.resize(SIZE, 0);
                let mut read = ReadBuf::new(spare);
                ready!(Pin::new(&mut this.inner).poll_read(cx, &mut read))?;
                this.unread = 0..read.filled().len();
                this.buffer = std::mem::take(spare);
                Poll::Ready(io::Result::Ok(()))
            }))?;
        }
        let count = this.unread.len().min(out.remaining());
        out.put_slice(&this.buffer[this.unread.start..][..count]);
        this.unread.start += count;
        if this.unread.is_empty() {
            SPARE.set(std::mem::take(&mut this.buffer));
        }
        Poll::Ready(Ok(()))
    }
}

pass_writes!(ReadAhead);
