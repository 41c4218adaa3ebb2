//! The one minijinja environment that every program starts from. It has no loader, so it reaches no file.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};

use super::data::Omit;
use super::{limit, marks, missing};
use crate::filters::{self, weight};

/// The delimiters of rewritten source, so that the author's own text needs no quoting there.
pub(super) const BLOCK: (&str, &str) = ("\u{2}%", "%\u{3}");
pub(super) const PRINT: (&str, &str) = ("\u{2}=", "=\u{3}");
const COMMENT: (&str, &str) = ("\u{2}#", "#\u{3}");
/// What those delimiters and marks begin with.
pub(super) const RESERVED: [char; 2] = [marks::START, '\u{2}'];

pub(super) static BASE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut env = Environment::new();
    let syntax = SyntaxConfig::builder()
        .block_delimiters(BLOCK.0, BLOCK.1)
        .variable_delimiters(PRINT.0, PRINT.1)
        .comment_delimiters(COMMENT.0, COMMENT.1)
        .keep_trailing_newline(true)
        .build();
    env.set_syntax(syntax.expect("the delimiters are distinct"));
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_undefined_behavior(UndefinedBehavior::Chainable);
    env.set_fuel(Some(limit::FUEL));
    env.set_recursion_limit(limit::RECURSION);
    // Both of these list the whole context, values included.
    env.set_debug(false);
    env.remove_global("debug");
    env.add_global("omit", Value::from_object(Omit));
    env.add_filter("_stored", weight::stored);
    env.add_filter("_checked", weight::checked);
    missing::register(&mut env);
    marks::register(&mut env);
    filters::register(&mut env);
    env
});

/// The names of the functions and constants that every template has.
pub fn builtins() -> impl Iterator<Item = &'static str> {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| BASE.globals().map(|(name, _)| name).collect());
    NAMES.iter().copied()
}

pub fn is_builtin(name: &str) -> bool {
    builtins().any(|builtin| builtin == name)
}

/// A name that an expression can apply to a value.
#[derive(Clone, Copy)]
pub(super) enum Applied {
    Filter,
    Test,
}

impl Applied {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Test => "test",
        }
    }

    /// Names that begin with `_` are for rewritten source only.
    pub fn exists(self, name: &str) -> bool {
        !name.starts_with('_') && BASE.empty_state().perform_test(self.noun(), &[name.into()]).unwrap_or(false)
    }

    pub fn names(self) -> Vec<String> {
        // An environment lists its filters and tests only in its debug output.
        format!("{:?}", *BASE).split('"').filter(|name| self.exists(name)).map(str::to_owned).collect()
    }
}
