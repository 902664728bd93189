//! The kubelet's end of an exec. It runs the command on this host, with the state directory of the pod that is named.

use std::process::Stdio;

use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use crate::support::*;

pub struct Kubelet {
    /// A directory for each pod.
    pub files: Scratch,
    pub server: StandIn,
    node: String,
}

impl Kubelet {
    /// A pod whose name starts with `old` has a kubepawl that does not know the command.
    pub fn start(node: &str) -> Self {
        let files = Scratch::new();
        let pods = files.path("");
        let server = StandIn::start_with(&Pki::new(&["localhost"]), &["http/1.1"], move |request| {
            let pod = request.uri().path().split('/').nth(3).unwrap();
            let words =
                request.uri().query().unwrap().split('&').filter_map(|pair| pair.strip_prefix("command="));
            let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_kubepawl"));
            command.args(pod.starts_with("old").then_some("unknown")).args(words.skip(1));
            command.env_clear().env("KUBEPAWL_STATE_DIR", format!("{pods}/{pod}/state"));
            RUNTIME.spawn(exec(hyper::upgrade::on(request.clone()), command));
            let mut answer = full(101, "");
            answer.headers_mut().insert("connection", "Upgrade".parse().unwrap());
            answer.headers_mut().insert("upgrade", "websocket".parse().unwrap());
            answer
        });
        let status = json!({
            "addresses": [{"type": "Hostname", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.port}},
        });
        cluster().direct.create("/api/v1/nodes", &json!({"metadata": {"name": node}, "status": status}));
        Self { files, server, node: node.into() }
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        cluster().direct.delete(&format!("/api/v1/nodes/{}", self.node));
    }
}

async fn exec(upgrade: OnUpgrade, mut command: tokio::process::Command) {
    let mut socket =
        WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.unwrap()), Role::Server, None).await;
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut stdout, mut chunk) =
        (child.stdin.take().unwrap(), child.stdout.take().unwrap(), [0; 4096]);
    let on = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    loop {
        tokio::select! {
            message = socket.next() => match message {
                Some(Ok(Message::Binary(bytes))) => _ = stdin.write_all(&bytes[1..]).await,
                _ => return,
            },
            read = stdout.read(&mut chunk) => match read.unwrap() {
                0 => break,
                count => _ = socket.send(on(1, &chunk[..count])).await,
            },
        }
    }
    let ended = child.wait_with_output().await.unwrap();
    let cause = json!({"reason": "ExitCode", "message": ended.status.code().unwrap().to_string()});
    _ = socket.send(on(2, &ended.stderr)).await;
    _ = socket.send(on(3, json!({"details": {"causes": [cause]}}).to_string().as_bytes())).await;
}
