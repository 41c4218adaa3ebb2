//! The request to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Starts listening for SIGTERM and SIGINT now. The future ends at the first of them.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}
