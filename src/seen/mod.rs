//! The UIDs that each caller has been shown.
