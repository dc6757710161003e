//! Small blocks. A slot goes round: from its sub-bag through a window to a thread's bin, to the program,
//! back to a bin, through a quarantine, and then to the window again or home to its sub-bag.

pub mod arena;
pub mod blocks;
pub mod checks;
pub mod class;
pub mod damage;
pub mod quarantine;
pub mod reserve;
pub mod sub_bag;
pub mod tally;
