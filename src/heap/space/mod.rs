//! Address space and pages: where they come from, how they are guarded, and when they go back.

pub mod bounds;
pub mod guards;
pub mod headroom;
pub mod policy;
pub mod pool;
pub mod reclaim;
pub mod region;
pub mod release;
pub mod retention;
pub mod sparse;
