use proptest::prelude::*;

use super::frame::Head;
use super::step::escape;
use super::*;
use crate::k8s::arbitrary;
use crate::proxy::{MAX_URL_BYTES, URL_TOO_LONG};

/// What hyper would read, if the bytes came in pieces of this size.
fn filtered(input: &[u8], piece: usize) -> io::Result<Vec<u8>> {
    let (mut filter, mut output) = (Filter::new(), Vec::new());
    for piece in input.chunks(piece) {
        if filter.skip(piece.len()) {
            output.extend(piece);
        } else {
            output.extend(filter.feed(piece)?);
        }
    }
    Ok(output)
}

#[test]
fn only_the_request_lines_of_http1_change() {
    let lookalike = "GET /# HTTP/1.1\r\n";
    let requests = [
        "DELETE /a/URL?b=URL HTTP/1.1\r\nx: #\r\n\r\n\r\n".to_owned(),
        format!("POST /URL HTTP/1.1\nContent-Length:  17\n\n{lookalike}"),
        format!(
            "PUT /URL HTTP/1.1\r\nTransfer-Encoding: chunked\r\ncontent-length: 1\r\n\r\n\
             11;a=b\r\n{lookalike}\r\n0\r\nx: a # b\r\n\r\n"
        ),
        format!("GET /URL HTTP/1.1\r\nUpgrade: websocket\r\n\r\n{lookalike}"),
    ]
    .concat();
    for piece in [1, 2, 7, 1000] {
        let output = filtered(requests.replace("URL", "#é<").as_bytes(), piece).unwrap();
        assert_eq!(String::from_utf8(output).unwrap(), requests.replace("URL", "%23%C3%A9%3C"));
    }
}

#[test]
fn every_byte_that_go_takes_in_a_url_survives_the_http_crate() {
    for byte in (0x20..=0xff).filter(|byte| !b"%\x7f".contains(byte)) {
        let url = [b'/', byte, b'?', byte];
        let parsed = http::Uri::try_from(&*escape(&url)).unwrap().to_string();
        assert_eq!(percent_encoding::percent_decode_str(&parsed).collect::<Vec<_>>(), url);
    }
    assert!(http::Uri::try_from(&*escape(&[b'/'; MAX_URL_BYTES])).unwrap().path().len() == MAX_URL_BYTES);
    assert_eq!(&*escape(&[b'#'; MAX_URL_BYTES / 2]), URL_TOO_LONG.as_bytes());
}

/// A connection with a GET of each path, each in a padded HEADERS frame and a CONTINUATION.
fn http2_requests(paths: &[String], encoder_flags: u8) -> Vec<u8> {
    let (mut encoder, mut bytes) = (httlib_hpack::Encoder::default(), PREFACE.to_vec());
    Head { length: 0, kind: 4, flags: 0, stream: 0 }.write(&mut bytes);
    for (path, stream) in paths.iter().zip((1u32..).step_by(2)) {
        let mut block = Vec::new();
        for (name, value) in [(":method", "GET"), (":scheme", "https"), (":path", path), ("x-copy", path)] {
            encoder.encode((Vec::from(name), Vec::from(value), encoder_flags), &mut block).unwrap();
        }
        let (first, second) = block.split_at(block.len() / 2);
        Head { length: first.len() + 8, kind: 1, flags: 0x29, stream }.write(&mut bytes);
        bytes.extend([&[2, 0, 0, 0, 0, 0], first, &[0, 0]].concat());
        Head { length: second.len(), kind: 9, flags: 0x4, stream }.write(&mut bytes);
        bytes.extend(second);
    }
    bytes
}

/// The path and the `x-copy` header of each request, as h2 reads them.
fn read_by_h2(bytes: &[u8], count: usize) -> Vec<(String, Vec<u8>)> {
    let read = async {
        let (mut client, server) = tokio::io::duplex(1 << 20);
        tokio::io::AsyncWriteExt::write_all(&mut client, bytes).await.unwrap();
        let (mut connection, mut requests) = (h2::server::handshake(server).await.unwrap(), Vec::new());
        while requests.len() < count {
            let (request, _) = connection.accept().await.unwrap().unwrap();
            let path = request.uri().path_and_query().unwrap().to_string();
            requests.push((path, request.headers()["x-copy"].as_bytes().to_vec()));
        }
        requests
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime
        .unwrap()
        .block_on(async { tokio::time::timeout(std::time::Duration::from_secs(1), read).await })
        .unwrap()
}

#[test]
fn ordinary_http2_passes_byte_for_byte() {
    let sent = http2_requests(&["/a?b=%23".into(), "/c".into(), "/a?b=%23".into()], 0x17);
    assert_eq!(filtered(&sent, 3).unwrap(), sent);
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn h2_reads_each_path_whole_however_it_was_compressed(
        paths in prop::collection::vec("/[ab#]{0,2}|/[!-~é]{0,900}", 1..12),
        flags in prop::sample::select(vec![0x0, 0x3, 0x4, 0x7, 0xb, 0x14, 0x17]),
        piece in 1..2000usize,
    ) {
        let output = filtered(&http2_requests(&paths, flags), piece).unwrap();
        for (sent, (path, copy)) in paths.iter().zip(read_by_h2(&output, paths.len())) {
            prop_assert_eq!(path.as_bytes(), &*escape(sent.as_bytes()));
            prop_assert_eq!(copy, sent.as_bytes());
        }
    }

    #[test]
    fn no_damage_to_http2_panics(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        let mut sent = http2_requests(&["/a#b".into(), "/c".into(), "/a#b".into()], 0x17);
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut sent[PREFACE.len()..]) = *byte);
        prop_assert!(filtered(&sent, 5).is_err() || filtered(&sent, 5).ok() == filtered(&sent, 500).ok());
    }
}
