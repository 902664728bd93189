//! The steps of the `rules` layer: gather facts, judge the request, and carry out the plan.

pub mod asking;
pub mod effect;
pub mod force;
pub mod gather;
pub mod judge;
pub mod latch;
pub mod locking;
pub mod needed;
pub mod pins;
pub mod preconditions;
pub mod rejection;
pub mod save;
pub mod send;
pub mod spending;
pub mod waiting;
pub mod whole;
