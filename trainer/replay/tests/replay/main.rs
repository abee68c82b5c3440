//! Tests of replay on simulated environments whose observations say where they came from.

mod items;
mod memory;
mod priorities;
mod simulation;
mod storage;
