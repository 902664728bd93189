//! Cached discovery documents and namespace probes.
