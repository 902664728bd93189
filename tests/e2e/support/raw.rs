//! A client that puts any bytes in a URL. The `http` crate, under the other client, would drop or refuse some.

use std::io::{BufRead, BufReader, Read, Write};

use super::Client;
use super::client::Socket;

/// A request as it goes on the wire.
#[derive(Clone, Default)]
pub struct RawRequest {
    pub method: String,
    pub url: Vec<u8>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

/// An answer. The body is empty if it was not read.
#[derive(Debug, Default)]
pub struct RawReply {
    /// 0 if the stream or the connection was cut.
    pub code: u16,
    pub body: String,
}

pub struct RawClient {
    client: Client,
    http2: bool,
    connection: Option<Connection>,
}

struct Connection {
    socket: BufReader<Socket>,
    decoder: httlib_hpack::Decoder<'static>,
    encoder: httlib_hpack::Encoder<'static>,
    stream: u32,
}

impl std::fmt::Debug for RawRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { method, url, headers, body } = self;
        write!(f, "{method} {} {headers:?} {}", url.escape_ascii(), body.escape_ascii())
    }
}

impl RawClient {
    pub fn new(client: &Client, http2: bool) -> Self {
        Self { client: client.clone(), http2, connection: None }
    }

    pub fn send(&mut self, request: &RawRequest) -> RawReply {
        let mut request = request.clone();
        request.headers.push(("authorization", self.client.authorization()));
        let mut connection = self.connection.take().unwrap_or_else(|| self.connect());
        let answer = if self.http2 { connection.http2(&request) } else { connection.http1(&request) };
        let (reply, is_reusable) = answer.unwrap_or_default();
        // Well before the flow-control windows, which this client does not follow, are used up.
        self.connection = Some(connection).filter(|connection| is_reusable && connection.stream < 400);
        reply
    }

    fn connect(&self) -> Connection {
        let socket = BufReader::new(self.client.connect(if self.http2 { "h2" } else { "http/1.1" }));
        let mut connection =
            Connection { socket, decoder: Default::default(), encoder: Default::default(), stream: 1 };
        if self.http2 {
            let window = frame(8, 0, 0, &(1u32 << 30).to_be_bytes());
            let start = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &*frame(4, 0, 0, &[0, 4, 1, 0, 0, 0]), &window];
            connection.socket.get_mut().write_all(&start.concat()).unwrap();
        }
        connection
    }
}

fn is_watch(url: &[u8]) -> bool {
    memchr::memmem::find(url, b"/watch").is_some()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

impl Connection {
    /// The answer, and whether the connection can be used again.
    fn http1(&mut self, RawRequest { method, url, headers, body }: &RawRequest) -> Option<(RawReply, bool)> {
        let has = |name| headers.iter().any(|(own, _)| *own == name);
        let mut head: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        if !has("host") {
            head += "host: localhost\r\n";
        }
        let mut body = body.clone();
        if has("transfer-encoding") {
            let chunk = [format!("{:x}\r\n", body.len()).as_bytes(), &body, b"\r\n"].concat();
            body = [if body.is_empty() { &[][..] } else { &chunk }, b"0\r\n\r\n"].concat();
        } else {
            head += &format!("content-length: {}\r\n", body.len());
        }
        let bytes = [method.as_bytes(), b" ", url, b" HTTP/1.1\r\n", head.as_bytes(), b"\r\n", &body];
        self.socket.get_mut().write_all(&bytes.concat()).ok()?;
        let mut head = String::new();
        while self.socket.read_line(&mut head).ok()? > 2 {}
        let (code, head) = (head.get(9..12)?.parse().ok()?, head.to_lowercase());
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.socket.read_exact(&mut body).ok()?;
        let is_whole =
            length.is_some() || head.contains("chunked") && !is_watch(url) && self.skip_chunks().is_some();
        let is_reusable = is_whole && !head.contains("connection: close");
        Some((RawReply { code, body: String::from_utf8_lossy(&body).into() }, is_reusable))
    }

    fn skip_chunks(&mut self) -> Option<()> {
        loop {
            let mut line = String::new();
            self.socket.read_line(&mut line).ok()?;
            let size = usize::from_str_radix(line.trim(), 16).ok()?;
            self.socket.read_exact(&mut vec![0; size + 2]).ok()?;
            if size == 0 {
                return Some(());
            }
        }
    }

    fn http2(&mut self, RawRequest { method, url, headers, body }: &RawRequest) -> Option<(RawReply, bool)> {
        let pseudo = [(":method", method.as_bytes()), (":scheme", b"https"), (":authority", b"localhost")];
        let fields = pseudo.into_iter().chain([(":path", &url[..])]);
        let mut block = Vec::new();
        for (name, value) in fields.chain(headers.iter().map(|(name, value)| (*name, value.as_bytes()))) {
            // Indexed and Huffman-coded, as Go sends them.
            self.encoder.encode((Vec::from(name), value.to_vec(), 0x17), &mut block).unwrap();
        }
        let (stream, last) = (self.stream, block.len().div_ceil(16 << 10) - 1);
        self.stream += 2;
        let mut bytes = Vec::new();
        for (index, fragment) in block.chunks(16 << 10).enumerate() {
            let (kind, end_headers) = (if index == 0 { 1 } else { 9 }, if index == last { 4 } else { 0 });
            bytes.extend(frame(
                kind,
                end_headers | u8::from(index == 0 && body.is_empty()),
                stream,
                fragment,
            ));
        }
        if !body.is_empty() {
            bytes.extend(frame(0, 1, stream, body));
        }
        self.socket.get_mut().write_all(&bytes).ok()?;
        self.read_http2(stream, is_watch(url))
    }

    fn read_http2(&mut self, stream: u32, may_never_end: bool) -> Option<(RawReply, bool)> {
        let mut reply = RawReply::default();
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head).ok()?;
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.socket.read_exact(&mut payload).ok()?;
            let (kind, flags, is_ours) = (head[3], head[4], head[5..] == stream.to_be_bytes());
            match (kind, is_ours) {
                (0, true) => reply.body += &String::from_utf8_lossy(&payload),
                (1, true) => {
                    let mut fields = Vec::new();
                    self.decoder.decode(&mut payload, &mut fields).unwrap();
                    reply.code = str::from_utf8(&fields[0].1).ok()?.parse().ok()?;
                }
                (3, true) | (7, _) => return Some((reply, false)),
                (4, _) if flags == 0 => self.socket.get_mut().write_all(&frame(4, 1, 0, &[])).ok()?,
                _ => {}
            }
            if is_ours && kind < 2 && (flags & 1 == 1 || may_never_end && reply.code != 400) {
                return Some((reply, flags & 1 == 1));
            }
        }
    }
}
