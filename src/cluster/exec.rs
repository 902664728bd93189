//! Runs a command in a container, as `kubectl exec -i` does, and gives its input and output as one stream.
//!
//! It is a WebSocket, each of whose messages starts with the number of a channel.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use http::HeaderValue;
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};
use tokio_util::io::ReaderStream;

use super::client::{Client, Rejected};
use crate::k8s::fields::{items, text};
use crate::k8s::query::escape;
use crate::k8s::request::Resource;

/// Every supported apiserver and container runtime has this version.
const PROTOCOL: &str = "v4.channel.k8s.io";
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
/// One Status, when the command has ended or could not start.
const OUTCOME: u8 = 3;
/// Small, since a hundred commands may run at once.
const BUFFER_BYTES: usize = 16 << 10;
/// Runtimes send 32 KiB at a time.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// A command that is running. It is hung up on when `stream` is dropped.
pub struct Exec {
    pub stream: DuplexStream,
    pub ended: JoinHandle<Ended>,
}

/// All that is known of how a command ended.
#[derive(Default)]
pub struct Ended {
    /// If it was not 0.
    pub exit_code: Option<u8>,
    /// The start of its stderr, or else the runtime's own words.
    pub said: String,
}

impl Client<'_> {
    pub async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        command: &[&str],
    ) -> Result<Exec, Rejected> {
        let mut url = Resource { subresource: "exec", ..Resource::of("pods", namespace, pod) }.url();
        url += &format!("?container={}&stdin=true&stdout=true&stderr=true", escape(container));
        url.extend(command.iter().map(|word| format!("&command={}", escape(word))));
        let key = BASE64_STANDARD.encode(fastrand::u128(..).to_le_bytes()).try_into().ok();
        let fixed = [
            (CONNECTION, "Upgrade"),
            (UPGRADE, "websocket"),
            (SEC_WEBSOCKET_VERSION, "13"),
            (SEC_WEBSOCKET_PROTOCOL, PROTOCOL),
        ];
        let headers = fixed.map(|(name, value)| (name, HeaderValue::from_static(value)));
        let client =
            self.clone().with_headers(headers.into_iter().chain(key.map(|key| (SEC_WEBSOCKET_KEY, key))));
        let upgraded = client.upgrade(&url).await?;
        let (stream, far_end) = tokio::io::duplex(BUFFER_BYTES);
        Ok(Exec { stream, ended: tokio::spawn(carry(upgraded, far_end)) })
    }
}

async fn carry(connection: Upgraded, stream: DuplexStream) -> Ended {
    let config = WebSocketConfig::default()
        .read_buffer_size(BUFFER_BYTES)
        .max_frame_size(Some(MAX_MESSAGE_BYTES))
        .max_message_size(Some(MAX_MESSAGE_BYTES));
    let socket = WebSocketStream::from_raw_socket(TokioIo::new(connection), Role::Client, Some(config)).await;
    let ((mut to_command, mut from_command), (input, mut output)) =
        (socket.split(), tokio::io::split(stream));
    let (mut stderr, mut outcome) = (Vec::new(), Value::Null);
    let send = async {
        let mut chunks = ReaderStream::with_capacity(input, BUFFER_BYTES);
        while let Ok(Some(chunk)) = chunks.try_next().await {
            if to_command.send(Message::binary([&[STDIN], &chunk[..]].concat())).await.is_err() {
                // What the command last said may still be on its way.
                return std::future::pending().await;
            }
        }
        _ = to_command.close().await;
    };
    let receive = async {
        while let Ok(Some(message)) = from_command.try_next().await {
            let Message::Binary(bytes) = message else { continue };
            match bytes.split_first() {
                Some((&STDOUT, data)) if output.write_all(data).await.is_err() => break,
                Some((&STDERR, data)) if stderr.len() < BUFFER_BYTES => stderr.extend(data),
                Some((&OUTCOME, data)) if !data.is_empty() => {
                    outcome = serde_json::from_slice(data).unwrap_or_default();
                    break;
                }
                _ => {}
            }
        }
    };
    tokio::select! { () = send => {}, () = receive => {} }
    let exit = items(&outcome["details"]["causes"]).iter().find(|cause| cause["reason"] == "ExitCode");
    let stderr = String::from_utf8_lossy(&stderr);
    Ended {
        exit_code: exit.and_then(|cause| text(&cause["message"]).parse().ok()),
        said: stderr.lines().next().unwrap_or(text(&outcome["message"])).into(),
    }
}
