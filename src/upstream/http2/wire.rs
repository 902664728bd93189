//! Takes the windows of a connection's streams out of h2's hands, which can give them only one size for all.
//!
//! h2 is told that its windows are endless. On the way out, its settings get the true first window, its own updates
//! of streams' windows are dropped, and [`Grants`] go in their place.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::frame::{self, Head};

const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];

/// The updates of streams' windows that are still to be sent.
#[derive(Default)]
pub struct Grants {
    frames: Mutex<Vec<u8>>,
    connection: AtomicWaker,
}

impl Grants {
    /// `bytes` is not 0, and the server knows the stream.
    pub fn send(&self, stream: u32, bytes: u32) {
        let mut frames = self.frames.lock();
        Head { length: 4, kind: frame::WINDOW_UPDATE, flags: 0, stream }.write(&mut frames);
        frames.put_u32(bytes);
        self.connection.wake();
    }
}

/// The connection as h2 sees it.
pub struct Wire<T> {
    inner: T,
    grants: Arc<Grants>,
    first_window: u32,
    preface_left: usize,
    /// The start of a frame whose end h2 has not written.
    partial: BytesMut,
    /// No other frame may come between those of one header block.
    is_in_headers: bool,
    unsent: BytesMut,
    padding: Padding,
}

impl<T: AsyncWrite + Unpin> Wire<T> {
    pub fn new(inner: T, grants: Arc<Grants>, first_window: u32) -> Self {
        Self {
            inner,
            grants,
            first_window,
            preface_left: frame::PREFACE.len(),
            partial: BytesMut::new(),
            is_in_headers: false,
            unsent: BytesMut::new(),
            padding: Padding::default(),
        }
    }

    fn pass_whole_frames(&mut self) {
        while let Some(head) = Head::read(&self.partial)
            && self.partial.len() >= Head::SIZE + head.length
        {
            let mut whole = self.partial.split_to(Head::SIZE + head.length);
            match head.kind {
                frame::WINDOW_UPDATE if head.stream != 0 => continue,
                frame::HEADERS | frame::CONTINUATION => {
                    self.is_in_headers = head.flags & frame::END_HEADERS == 0
                }
                frame::SETTINGS => {
                    let settings = whole[Head::SIZE..].chunks_exact_mut(6);
                    for setting in settings.filter(|setting| setting.starts_with(&INITIAL_WINDOW_SIZE)) {
                        setting[2..].copy_from_slice(&self.first_window.to_be_bytes());
                    }
                }
                _ => {}
            }
            self.unsent.put_slice(&whole);
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.inner).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.unsent.advance(count),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Wire<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(this.poll_send(cx))?;
        let (preface, frames) = bytes.split_at(this.preface_left.min(bytes.len()));
        this.preface_left -= preface.len();
        this.unsent.put_slice(preface);
        this.partial.put_slice(frames);
        this.pass_whole_frames();
        Poll::Ready(Ok(bytes.len()))
    }

    /// h2 flushes whenever its task is woken.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.grants.connection.register(cx.waker());
        if !this.is_in_headers {
            this.unsent.extend(this.grants.frames.lock().drain(..));
        }
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.inner).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.inner).poll_shutdown(cx)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Wire<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), out.filled().len());
        ready!(Pin::new(&mut this.inner).poll_read(cx, out))?;
        this.padding.give_back(&out.filled()[before..], &this.grants);
        Poll::Ready(Ok(()))
    }
}

/// Follows the server's frames. Padding uses up a window, and no reader ever sees it.
#[derive(Default)]
struct Padding {
    /// A frame's head, and for padded data the length of the padding.
    start: Vec<u8>,
    to_skip: usize,
}

impl Padding {
    fn give_back(&mut self, mut bytes: &[u8], grants: &Grants) {
        loop {
            let skipped = self.to_skip.min(bytes.len());
            self.to_skip -= skipped;
            let [byte, rest @ ..] = &bytes[skipped..] else { return };
            self.start.push(*byte);
            bytes = rest;
            let Some(head) = Head::read(&self.start) else { continue };
            let is_padded = head.kind == frame::DATA && head.flags & frame::PADDED != 0 && head.length > 0;
            match self.start.get(Head::SIZE) {
                None if is_padded => continue,
                None => {}
                Some(length) => grants.send(head.stream, u32::from(*length) + 1),
            }
            self.to_skip = head.length - usize::from(is_padded);
            self.start.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        let mut head = Vec::new();
        Head { length: payload.len(), kind, flags, stream }.write(&mut head);
        [&head, payload].concat()
    }

    fn update(stream: u32, bytes: u32) -> Vec<u8> {
        frame(frame::WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes())
    }

    #[tokio::test]
    async fn the_server_hears_of_our_windows_alone_and_never_inside_a_frame_or_a_header_block() {
        let settings = |window| frame(frame::SETTINGS, 0, 0, &[0, 2, 0, 0, 0, 0, 0, 4, 0, 0, 0, window]);
        let (first, last) =
            (frame(frame::HEADERS, 0, 3, b"ab"), frame(frame::CONTINUATION, frame::END_HEADERS, 3, b"c"));
        let grants = Arc::new(Grants::default());
        let mut wire = Wire::new(Vec::new(), grants.clone(), 7);
        wire.write_all(&[frame::PREFACE, &settings(99), &update(0, 5), &update(1, 6), &first].concat())
            .await
            .unwrap();
        grants.send(1, 8);
        for byte in &last {
            wire.write_all(&[*byte]).await.unwrap();
            wire.flush().await.unwrap();
        }
        assert_eq!(
            wire.inner,
            [frame::PREFACE, &settings(7), &update(0, 5), &first, &last, &update(1, 8)].concat()
        );
    }

    #[test]
    fn padding_is_granted_again_however_the_frames_are_split() {
        let frames = [
            frame(frame::DATA, 0, 1, &[frame::PADDED; 20]),
            frame(frame::HEADERS, frame::PADDED, 5, &[1, 0, 0]),
            frame(frame::DATA, frame::PADDED, 3, &[2, b'x', 0, 0]),
            frame(frame::DATA, 0, 1, &[]),
            frame(frame::DATA, frame::PADDED, 1, &[0]),
        ];
        for size in 1..80 {
            let (mut padding, grants) = (Padding::default(), Grants::default());
            frames.concat().chunks(size).for_each(|chunk| padding.give_back(chunk, &grants));
            assert_eq!(*grants.frames.lock(), [update(3, 3), update(1, 1)].concat());
        }
    }
}
