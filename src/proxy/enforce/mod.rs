//! The steps by which the layer of the rules gathers facts, has them judged, and carries the plan out.

pub mod effect;
pub mod force;
pub mod gather;
pub mod judge;
pub mod latch;
pub mod locking;
pub mod pins;
pub mod preconditions;
pub mod rejection;
pub mod save;
pub mod send;
pub mod spending;
pub mod waiting;
