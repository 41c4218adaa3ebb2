//! Runs `admit` rules over one request. Nothing here does I/O.

mod request;

pub use crate::rule::Operation;
pub use request::{Request, Route, Verdict};
