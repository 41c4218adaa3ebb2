//! A Kubernetes controller that keeps a cluster true to rules written in YAML.
//!
//! `docs/architecture.md` shows how the modules fit together.

pub mod admission;
pub mod cache;
pub mod cli;
pub mod diagnostic;
pub mod discovery;
pub mod endpoint;
pub mod engine;
pub mod eval;
pub mod filters;
pub mod inspect;
pub mod live;
pub mod load;
pub mod memory;
pub mod merge;
pub mod object;
pub mod outside;
pub mod package;
pub mod process;
pub mod reload;
pub mod rule;
pub mod scenario;
pub mod schema;
pub mod template;
pub mod units;
pub mod webhook;
pub mod work;
pub mod yaml;
