//! What the controller needs as a long-running process: connections, election, probes, logs and signals.

pub mod client;
pub mod health;
pub mod leadership;
pub mod lease;
pub mod logging;
pub mod signals;
mod traces;
mod transport;

use std::{error::Error, time::Duration};

/// Parses a flag that is a duration above zero.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    match crate::units::duration::parse(text) {
        Ok(Duration::ZERO) => Err("must be longer than zero".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// The innermost cause of an error. The layers of an HTTP stack above it say little more than "client error".
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is what the Kubernetes client uses too")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
