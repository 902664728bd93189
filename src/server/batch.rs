//! Sends in one system call all that an HTTP/2 connection has to say in one turn of its task.
//!
//! h2 flushes after each frame of data, so answers that are ready together would each cost a call and a packet.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// With this much waiting, the next write waits for the socket.
const FULL: usize = 48 << 10;

thread_local! {
    /// A connection holds a buffer only while it has unsent bytes.
    static SPARE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A socket. Its writes pass straight through, but within [`Batched::during`].
pub struct Batched<T>(Arc<Mutex<Socket<T>>>);

struct Socket<T> {
    inner: T,
    is_batching: bool,
    /// The last write found it full.
    is_full: bool,
    unsent: Vec<u8>,
}

impl<T> Clone for Batched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: AsyncWrite + Unpin> Batched<T> {
    pub fn new(inner: T) -> Self {
        Self(Arc::new(Mutex::new(Socket { inner, is_batching: false, is_full: false, unsent: Vec::new() })))
    }

    /// Whether bytes wait for the client to read.
    pub fn is_full(&self) -> bool {
        let socket = self.0.lock();
        socket.is_full || !socket.unsent.is_empty()
    }

    /// Runs `work`, and sends what it has written each time that it pauses. It ends early if the socket fails.
    pub async fn during(&self, mut work: Pin<&mut impl Future>) {
        self.0.lock().is_batching = true;
        poll_fn(|cx| {
            let polled = work.as_mut().poll(cx).map(drop);
            match self.0.lock().poll_send(cx) {
                Poll::Ready(Err(_)) => Poll::Ready(()),
                _ => polled,
            }
        })
        .await;
        self.0.lock().is_batching = false;
    }
}

impl<T: AsyncWrite + Unpin> Socket<T> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.inner).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => _ = self.unsent.drain(..count),
            }
        }
        if self.unsent.capacity() > 0 {
            SPARE.set(std::mem::take(&mut self.unsent));
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Batched<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut socket = self.0.lock();
        if !socket.is_batching {
            ready!(socket.poll_send(cx))?;
            let written = Pin::new(&mut socket.inner).poll_write_vectored(cx, parts);
            socket.is_full = written.is_pending();
            return written;
        }
        if socket.unsent.len() >= FULL {
            ready!(socket.poll_send(cx))?;
        }
        if socket.unsent.capacity() == 0 {
            socket.unsent = SPARE.take();
        }
        parts.iter().for_each(|part| socket.unsent.extend_from_slice(part));
        Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = self.0.lock();
        if socket.is_batching { Poll::Ready(Ok(())) } else { socket.poll_send(cx) }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = self.0.lock();
        ready!(socket.poll_send(cx))?;
        Pin::new(&mut socket.inner).poll_shutdown(cx)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Batched<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().inner).poll_read(cx, out)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn all_arrives_in_order_through_a_narrow_socket_while_the_writer_waits_for_an_answer() {
        let (near, mut far) = tokio::io::duplex(100);
        let (socket, sent) = (Batched::new(near), Vec::from_iter((0..3 * FULL).map(|n| (n % 251) as u8)));
        let write = pin!(async {
            let mut socket = socket.clone();
            for _ in 0..2 {
                for chunk in sent.chunks(5000) {
                    socket.write_all(chunk).await.unwrap();
                }
                socket.read_u8().await.unwrap();
            }
        });
        let read = async {
            for _ in 0..2 {
                let mut received = vec![0; sent.len()];
                far.read_exact(&mut received).await.unwrap();
                assert_eq!(received, sent);
                far.write_u8(0).await.unwrap();
            }
        };
        tokio::join!(socket.during(write), read);
    }
}
