//! What is in every namespace, though nobody has put it there.

use super::graph::Item;

/// By type: Kubernetes' own, then OpenShift's. A name that ends in `-` is the start of a generated one.
const FURNITURE: [(&str, &[&str]); 4] = [
    ("serviceaccounts", &["default", "builder", "deployer"]),
    ("configmaps", &["kube-root-ca.crt", "openshift-service-ca.crt"]),
    ("secrets", &["default-dockercfg-", "builder-dockercfg-", "deployer-dockercfg-"]),
    (
        "rolebindings.rbac.authorization.k8s.io",
        &["system:image-pullers", "system:image-builders", "system:deployers"],
    ),
];

/// Whether a person or a program has put it in its namespace, and has not deleted it yet.
pub fn was_put_there(item: &Item) -> bool {
    let name = &item.metadata.name;
    let fits = |own: &&str| name == own || own.ends_with('-') && name.starts_with(own);
    item.metadata.deletion_timestamp.is_none()
        && !FURNITURE.iter().any(|(kind, names)| item.kind.name == *kind && names.iter().any(fits))
}
