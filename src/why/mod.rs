//! Why a deletion has not finished.
