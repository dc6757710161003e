//! The profiles and their names.

/// A named set of values for the keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Every check of the default, but slots go out in order, not at random.
    Fast,
    /// Every guarantee, at a cost that can be left on.
    #[default]
    Default,
    /// Adds a longer quarantine, keyed free block canaries, neighbour checks and more guards.
    Strict,
    /// S2Malloc's published settings, for comparison.
    Paper,
}

/// Each profile's name, in the order of the enum.
pub const PROFILES: [(&str, Profile); 4] =
    [("fast", Profile::Fast), ("default", Profile::Default), ("strict", Profile::Strict), ("paper", Profile::Paper)];
