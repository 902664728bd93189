//! Sends a request's body.

use std::future::poll_fn;

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body_util::BodyExt;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::body::{Body, BoxError};

/// A body that is a stream gets a task. What goes wrong with either kind shows in the answer.
pub fn start(body: Body, mut stream: SendStream<Bytes>) -> Option<AbortOnDropHandle<()>> {
    match body {
        body if http_body::Body::is_end_stream(&body) => None,
        Body::Full(bytes) => {
            _ = stream.send_data(bytes, true);
            None
        }
        body => Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if pump(body, &mut stream).await.is_err() {
                stream.send_reset(Reason::CANCEL);
            }
        }))),
    }
}

/// It reads no more of the body than the server has room for, and a chunk.
async fn pump(mut body: Body, stream: &mut SendStream<Bytes>) -> Result<(), BoxError> {
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return Ok(()),
        };
        let Some(frame) = frame else { return Ok(stream.send_data(Bytes::new(), true)?) };
        let chunk = match frame?.into_data() {
            Ok(chunk) => chunk,
            Err(other) => return Ok(stream.send_trailers(other.into_trailers().unwrap_or_default())?),
        };
        // h2 buffers whatever `send_data` is given, so wait here until the server has room.
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            if poll_fn(|cx| stream.poll_capacity(cx)).await.transpose()?.is_none() {
                return Ok(());
            }
        }
        stream.send_data(chunk, false)?;
    }
}
