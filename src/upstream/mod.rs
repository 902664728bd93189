//! The apiserver: where it is, the credentials for it, and connections to it.
