//! Tests that start the real binary and use it as a client would.

mod cases;
mod commands;
mod durability;
mod exactly_once;
mod files;
mod guard;
mod harness;
mod limits;
mod lookups;
mod pushdown;
mod pushes;
mod reference;
mod sources;
mod statements;
mod tasks;
mod without_a_spec;
