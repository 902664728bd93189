//! Request bodies in all four encodings: no edit loses a dry run, and a second one finds nothing to do.
#![no_main]

use bytes::Bytes;
use kubepawl_fuzz::k8s::body::Document;
use kubepawl_fuzz::k8s::body::summary::Summary;
use kubepawl_fuzz::k8s::change::{Change, for_version};
use kubepawl_fuzz::k8s::delete::Delete;
use kubepawl_fuzz::k8s::encoding::Encoding::{Cbor, Json, Protobuf, Yaml};
use kubepawl_fuzz::k8s::helm;
use kubepawl_fuzz::k8s::job::JobKind;
use kubepawl_fuzz::k8s::request::{Removal, Verb};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, body @ ..] = input else { return };
    let (encoding, body) =
        (Some([Json, Yaml, Cbor, Protobuf][usize::from(choice % 4)]), Bytes::copy_from_slice(body));
    _ = Summary::of(encoding, &body);
    _ = helm::uninstalled_by(encoding, body.clone());
    let forms = [
        "json",
        "apply-patch+yaml",
        "merge-patch+json",
        "json-patch+json",
        "cbor",
        "vnd.kubernetes.protobuf",
    ];
    let form = format!("application/{}", forms[usize::from(choice >> 4) % forms.len()]);
    let headers = [(http::header::CONTENT_TYPE, form.parse().unwrap())].into_iter().collect();
    // Tied to a version, a write states the same labels and owners, and changes no more than it did.
    if let Ok(tied) = for_version(&headers, &body, "7") {
        let [before, after] = [&body, &tied].map(|body| Change::read(Verb::Patch, "", &headers, body));
        assert!(before.owners >= after.owners && before.labels >= after.labels && before.spec >= after.spec);
        if let Some((before, after)) = before.stated.zip(after.stated) {
            assert_eq!((before.labels, before.owner_references), (after.labels, after.owner_references));
        }
    }
    let kind = if choice & 4 == 0 { JobKind::Job } else { JobKind::CronJob };
    if let Ok(mut job) = Document::read(encoding, body.clone(), kind.schema())
        && job.set(&kind.deadline_path(), 60.into()).is_ok()
    {
        assert_eq!(kind.has_ttl_but_no_deadline(encoding, job.bytes()), Ok(false));
    }
    let removal = if choice & 4 == 0 { Removal::Object } else { Removal::Eviction };
    let Ok(mut delete) = Delete::read(removal, "", encoding, body) else { return };
    let dry_run = delete.is_dry_run() || choice & 8 != 0 && delete.set_dry_run().is_ok();
    let (clamped, pinned) = (delete.set_grace_period(1).is_ok(), delete.set_uid("u").is_ok());
    if let Some(body) = delete.rewritten_body().filter(|_| delete.came_with_body()) {
        let sent = Delete::read(removal, "", encoding, body.clone()).unwrap();
        assert_eq!(sent.is_dry_run(), dry_run);
        assert!((!clamped || sent.grace_period() == Some(1)) && (!pinned || sent.uid() == Some("u")));
    }
});
