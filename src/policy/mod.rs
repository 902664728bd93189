//! The policy document, its validation and the live store.
