//! Runs `admit` rules over one request. Nothing here does I/O.

mod request;

pub use request::{Operation, Request, Route, Verdict};
