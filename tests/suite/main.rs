//! Tests from the outside: the built program and the public library, against a real API server.

mod discovery;
mod engine;
mod harness;
mod outside;
mod storageos;
mod support;
mod webhook;
