//! The invariants, under broken connections, careless edits and other writers.

mod connections;
mod proxy;
mod removal;
mod seeded;
mod writers;

use proxy::{Fault, Proxy};
use serde_json::{Value, json};

use crate::{
    engine::{COPY, config_map, deployment, input, namespace, settle, status, uid, wait_for_value, writes},
    support::{ControlPlane, Engine, Namespace, eventually, eventually_eq},
};
