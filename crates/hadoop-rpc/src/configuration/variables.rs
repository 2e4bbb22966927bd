//! Hadoop's `${name}`, `${env.NAME}`, `${env.NAME:-default}` and `${env.NAME-default}`.

use std::env;
use std::ops::Range;

/// Hadoop's own limit, which also ends a loop.
const MAX_SUBSTITUTIONS: usize = 20;

/// A value in which a variable remains.
#[derive(Debug, PartialEq, Eq)]
pub struct Unexpanded {
    /// What Hadoop would go on with.
    pub text: String,
    /// The first that is unknown.
    pub variable: String,
}

/// Replaces the variables of `text`, the innermost first. `property` gives unexpanded values.
pub fn expand(text: &str, property: impl Fn(&str) -> Option<String>) -> Result<String, Unexpanded> {
    let mut text = text.to_owned();
    let mut substitutions = 0;
    while let Some((place, name)) = first_variable(&text) {
        let value = match name.strip_prefix("env.") {
            Some(expression) => from_environment(expression),
            None => None,
        };
        match value.or_else(|| property(name)) {
            Some(value) if substitutions < MAX_SUBSTITUTIONS => text.replace_range(place, &value),
            _ => {
                let variable = name.to_owned();
                return Err(Unexpanded { text, variable });
            }
        }
        substitutions += 1;
    }
    Ok(text)
}

fn first_variable(text: &str) -> Option<(Range<usize>, &str)> {
    text.match_indices("${").find_map(|(start, opening)| {
        let rest = &text[start + opening.len()..];
        let (name, after) = rest.split_at(rest.find(['}', '$', ' '])?);
        let end = text.len() - after.strip_prefix('}')?.len();
        (!name.is_empty()).then_some((start..end, name))
    })
}

fn from_environment(expression: &str) -> Option<String> {
    let Some((name, default)) = expression.split_once('-') else {
        return env::var(expression).ok();
    };
    let value = match name.strip_suffix(':') {
        Some(name) => env::var(name).ok().filter(|value| !value.is_empty()),
        None => env::var(name).ok(),
    };
    Some(value.unwrap_or_else(|| default.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, Unexpanded> {
        let properties = [("one", "1"), ("key1", "deep ${one}"), ("loop", "${loop}/x")];
        expand(text, |name| {
            let property = properties.iter().find(|(key, _)| *key == name);
            property.map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn variables_nest_and_other_dollars_stay() {
        let text = "${key${one}} $one ${a b} ${} ${one} ${open";
        assert_eq!(expanded(text).unwrap(), "deep 1 $one ${a b} ${} 1 ${open");
    }

    #[test]
    fn the_environment_has_defaults() {
        let text = "${env.PATH:-x} ${env.CROUPIER_UNSET:-a-b} ${env.CROUPIER_UNSET-c}";
        assert_eq!(
            expanded(text).unwrap(),
            env::var("PATH").unwrap() + " a-b c"
        );
    }

    #[test]
    fn an_unknown_variable_or_a_loop_ends_the_expansion() {
        let stopped = expanded("${one}${none}${one}").unwrap_err();
        assert_eq!(
            (&*stopped.text, &*stopped.variable),
            ("1${none}${one}", "none")
        );
        assert_eq!(expanded("${loop}").unwrap_err().variable, "loop");
    }
}
