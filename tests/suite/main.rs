//! Tests from the outside: the built program and the public library, against a real API server.

mod admission;
mod cookbook;
mod discovery;
mod economy;
mod engine;
mod faults;
mod harness;
mod inspect;
mod language;
mod longhorn;
mod operations;
mod outside;
mod policies;
mod scenarios;
mod sidecar;
mod storageos;
mod support;
mod time;
mod watchdog;
mod webhook;
