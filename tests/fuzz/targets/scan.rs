//! The scanners: what they find does not depend on how an answer is split.
#![no_main]

use kubepawl_fuzz::k8s::encoding::Encoding::{Cbor, Json, Protobuf};
use kubepawl_fuzz::k8s::scan::{ItemSplitter, Scanner, Shape};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, size, answer @ ..] = input else { return };
    let shape = Shape { list: choice & 3 == 1, watch: choice & 3 == 2, table: choice & 4 != 0 };
    let scan = |size: usize| {
        let mut scanner =
            Scanner::new(shape, [Json, Cbor, Protobuf][usize::from(choice >> 4) % 3], choice & 8 != 0)
                .unwrap();
        let mut found = Vec::new();
        let followed = answer
            .chunks(size)
            .all(|chunk| scanner.feed(chunk, &mut |sighting| found.push(format!("{sighting:?}"))).is_ok());
        followed.then_some(found)
    };
    if let Some((whole, split)) = scan(usize::MAX).zip(scan(usize::from(*size) + 1)) {
        assert_eq!(whole, split);
    }
    let items = |size: usize| {
        let mut splitter = ItemSplitter::default();
        answer
            .chunks(size)
            .map(|chunk| splitter.feed(chunk).ok())
            .collect::<Option<Vec<_>>>()
            .map(|items| items.concat())
    };
    assert_eq!(items(usize::MAX), items(usize::from(*size) + 1));
});
