//! The guide for controllers.

use super::{BUSYBOX, mount_kubectl, node};
use crate::support::*;

const EXAMPLE: &str = "deploy/example/controller.yaml";

#[test]
#[ignore = "needs root: make test-node"]
fn the_guide_for_controllers_works_as_written() {
    let (node, checkout) = (node(), Scratch::new());
    // The lab pulls nothing, so the example's image gives way to busybox with the host's kubectl.
    let example =
        node.cluster.tool("kubectl create --dry-run=client -o json -f").arg(repository(EXAMPLE)).ok();
    let mut documents = String::new();
    for object in serde_json::Deserializer::from_str(&example.stdout).into_iter::<Value>() {
        let mut object = object.unwrap();
        object["metadata"].as_object_mut().unwrap().remove("namespace");
        if let Some(pod) = object.pointer_mut("/spec/template/spec") {
            pod["containers"][0]["image"] = BUSYBOX.into();
            mount_kubectl(pod);
        }
        documents += &format!("---\n{object}\n");
    }
    checkout.write(EXAMPLE, documents);
    let image = concat!("localhost/kubepawl:", env!("CARGO_PKG_VERSION"));
    Page::read("docs/guides/controllers.md")
        .follow(node.cluster.tool("bash").env("IMAGE", image), &checkout.path(""));
}
