//! Shows what rules are, what they would do, and why. Nothing here writes to a cluster.

mod admission;
mod changes;
mod explain;
mod graph;
mod section;
mod trial;

pub use changes::{Change, Changes, Preview, without_server_fields};
pub use explain::{Question, explain};
pub use graph::mermaid;
pub use section::Section;
pub use trial::Trial;
