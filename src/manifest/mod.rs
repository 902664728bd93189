//! Adding the sidecar to manifests, and taking it out.
