//! Runs `*.test.yaml` scenarios against the engine, in memory or on a cluster.

mod acts;
mod expectations;
mod failure;
mod inputs;
mod junit;
mod live;
mod memory;
mod objects;
mod pattern;
mod run;
mod scope;
mod suite;
pub mod syntax;
mod world;

pub use failure::Failure;
pub use inputs::Inputs;
pub use junit::junit;
pub use live::OnCluster;
pub use memory::InMemory;
pub use run::{Outcome, run};
pub use suite::{Scenario, read};
pub use world::Stage;
