//! Keeps a control plane running, so that test runs need not start their own.

#[path = "../tests/suite/support/control_plane.rs"]
mod control_plane;

use control_plane::{ControlPlane, Options, REUSE};

fn main() {
    let plane = ControlPlane::start(Options::SHARED);
    println!("export {REUSE}={}", plane.dir().display());
    println!("export KUBECONFIG={}", plane.kubeconfig().display());
    eprintln!("Press Ctrl-C to stop it.");
    loop {
        std::thread::park();
    }
}
