//! Templates whose values are data: what `{{ }}` yields never becomes YAML syntax.
//!
//! The source is parsed once, checked, and rewritten (`rewrite`) into a minijinja `program` that
//! prints opaque `marks` in place of values. YAML is parsed into a `shape` with holes, and only
//! then are the values put in.

mod data;
mod environment;
mod expression;
mod failure;
mod file;
mod kinds;
mod marks;
mod missing;
mod origin;
mod program;
mod reads;
mod rewrite;
mod shape;
mod skeleton;
mod tree;

#[cfg(test)]
mod tests;

pub use crate::filters::to_template;
pub use data::to_json;
pub use environment::{builtins, is_builtin};
pub use expression::Expression;
pub use failure::Problem;
pub use file::File;
pub use kinds::FileKind;
pub use reads::Read;
pub use tree::{Tree, is_template};

/// What one expression, string or file may use.
mod limit {
    /// About one unit for each instruction, and for each 64 bytes allocated.
    pub const FUEL: u64 = 10_000_000;
    /// In minijinja's units: a macro call takes six, and an include ten.
    pub const RECURSION: usize = 300;
    pub const OUTPUT_BYTES: usize = 32 << 20;
    pub use crate::filters::weight::VALUE_DEPTH;
    /// The parser and compiler recurse once for each operator in a tag and each `elif` in a chain.
    pub const OPERATORS: usize = 250;
    pub const INCLUDE_DEPTH: usize = 16;
}

/// The functions that keep state for each place that calls them. They are given it as the keyword argument [`PLACE`].
pub const CLOCKS: [&str; 2] = ["held", "was"];
pub const PLACE: &str = "_place";
