//! YAML, policies and manifests: what is read can be written and read back, and inject is idempotent.
#![no_main]

use kubepawl_fuzz::fleet::manifest::{self, Options};
use kubepawl_fuzz::k8s::yaml;
use kubepawl_fuzz::policy::{Defaults, read};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(node)) = yaml::decode(bytes).and_then(|text| yaml::parse_one(&text)) {
        let value = node.to_json();
        assert_eq!(yaml::parse(&yaml::to_string(&value)).unwrap()[0].to_json(), value);
    }
    if let Ok(policy) = read::from_bytes(bytes) {
        assert_eq!(Defaults::Sidecar.read_json(&policy.to_json()).unwrap(), policy);
    }
    let options = Options { default_image: "image", ..Options::default() };
    if let Ok((once, _)) = manifest::edit(bytes, &options) {
        assert_eq!(manifest::edit(once.as_bytes(), &options).unwrap().0, once);
    }
});
