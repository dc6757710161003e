//! Tests on private heaps. `testing::leeway` gives the false-alarm rate of the tests of odds.

// mod frees;
// mod layout;
mod model;
// mod odds;
// mod upkeep;
