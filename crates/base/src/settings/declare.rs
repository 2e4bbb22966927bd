use std::time::Duration;

use super::{SettingError, values};

/// What the settings reference says about one key.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// The key.
    pub key: &'static str,
    /// The type of its value, in a word or two.
    pub kind: &'static str,
    /// The default as a user would write it; empty if there is none or `meaning` describes it.
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
}

/// A declared key whose value is a `T`.
pub struct Setting<T> {
    /// Its entry in the settings reference.
    pub declaration: Declaration,
    parse: fn(&str) -> Result<T, String>,
}

impl<T> Setting<T> {
    /// A setting with its own parser, whose error says what it expected.
    pub const fn new(
        key: &'static str,
        kind: &'static str,
        default: &'static str,
        meaning: &'static str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Self {
        Self {
            declaration: Declaration {
                key,
                kind,
                default,
                meaning,
            },
            parse,
        }
    }

    /// The key.
    pub const fn key(&self) -> &'static str {
        self.declaration.key
    }

    /// An error that blames this setting.
    pub fn invalid(&self, problem: impl Into<String>) -> SettingError {
        SettingError::invalid(self.key(), problem)
    }

    /// Reads a value that comes from elsewhere. The error says what was expected.
    pub fn parse(&self, text: &str) -> Result<T, String> {
        (self.parse)(text).map_err(|expected| format!("expected {expected}, found {text:?}"))
    }
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident: $value:ty = $kind:literal;)*) => {$(
        impl Setting<$value> {
            $(#[$doc])*
            pub const fn $name(
                key: &'static str,
                default: &'static str,
                meaning: &'static str,
            ) -> Self {
                Self::new(key, $kind, default, meaning, values::$name)
            }
        }
    )*};
}

constructors! {
    /// `true` or `false`, in any case.
    flag: bool = "boolean";
    /// A whole number, possibly negative.
    integer: i64 = "integer";
    /// A whole number of at least 1.
    count: usize = "positive integer";
    /// A TCP port.
    port: u16 = "port";
    /// Bytes, with Spark's binary suffixes.
    size: u64 = "size";
    /// A time with Spark's suffixes; a bare number is seconds.
    seconds: Duration = "time";
    /// A time with Spark's suffixes; a bare number is milliseconds.
    millis: Duration = "time (ms)";
    /// Any text. Never fails, so it can hold a secret.
    text: String = "text";
    /// Comma-separated items.
    list: Vec<String> = "list";
}
