//! What each rule can be told to do.
