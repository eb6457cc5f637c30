//! Tests that start the real binary and use it as a client would.

mod cases;
mod commands;
mod durability;
mod files;
mod guard;
mod harness;
mod limits;
mod pushdown;
mod reference;
mod tasks;
