//! `hadoop.security.auth_to_local`: from a principal to a user's name.

use std::sync::LazyLock;

use regex::Regex;

use super::principal::Principal;

/// `RULE:[COMPONENTS:FORMAT](FILTER)s/FROM/TO/g/L`, of which all after `]` is optional.
static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let rule = r"RULE:\[([0-9]+):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g)?)?";
    Regex::new(&format!("^(?:DEFAULT|{rule})/?(L)?")).expect("it is a constant")
});

#[derive(Debug)]
pub struct Rules {
    rules: Vec<Rule>,
    /// With MIT's mechanism a name may keep its `/` and `@`, and needs no rule.
    is_mit: bool,
}

#[derive(Debug)]
enum Rule {
    /// The first component of any principal in the default realm.
    Default,
    Mapping(Box<Mapping>),
}

#[derive(Debug)]
struct Mapping {
    components: usize,
    format: Vec<Piece>,
    filter: Option<Regex>,
    substitution: Option<(Regex, Vec<Piece>)>,
    is_global: bool,
    to_lower_case: bool,
}

#[derive(Debug)]
enum Piece {
    Letter(char),
    /// `$N`
    Numbered(usize),
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            rules: vec![Rule::Default],
            is_mit: false,
        }
    }
}

impl Rules {
    pub fn parse(text: &str, is_mit: bool) -> Result<Self, String> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let line = rest.lines().next().unwrap_or_default();
            let parts = (RULE.captures(rest)).ok_or_else(|| format!("{line:?} is not a rule"))?;
            let part = |index| parts.get(index).map(|part| part.as_str());
            let rule = Rule::new([1, 2, 3, 4, 5, 6, 7].map(part));
            rules.push(rule.map_err(|problem| format!("in {:?}: {problem}", &parts[0]))?);
            rest = rest[parts[0].len()..].trim_start();
        }
        Ok(Self { rules, is_mit })
    }

    /// The first rule that applies decides.
    pub fn user_of(&self, principal: &str, default_realm: Option<&str>) -> Result<String, String> {
        let parsed = Principal::parse(principal)
            .ok_or_else(|| format!("Malformed Kerberos name: {principal:?}"))?;
        if parsed.host.is_none() && parsed.realm.is_none() {
            return Ok(principal.to_owned());
        }
        let mut parameters = vec![parsed.realm.unwrap_or_default(), parsed.service];
        parameters.extend(parsed.host);
        let user = self.rules.iter().find_map(|rule| match rule {
            Rule::Default => (parsed.realm.is_some() && parsed.realm == default_realm)
                .then(|| parsed.service.to_owned()),
            Rule::Mapping(mapping) => mapping.apply(&parameters),
        });
        match user {
            user if self.is_mit => Ok(user.unwrap_or_else(|| principal.to_owned())),
            None => Err(format!("No auth_to_local rule applies to {principal}")),
            Some(user) if user.contains(['/', '@']) => Err(format!(
                "An auth_to_local rule turns {principal} into {user}, which is not a simple name"
            )),
            Some(user) => Ok(user),
        }
    }
}

impl Rule {
    fn new(parts: [Option<&str>; 7]) -> Result<Self, String> {
        let [
            Some(components),
            Some(format),
            filter,
            from,
            to,
            global,
            lower,
        ] = parts
        else {
            return Ok(Self::Default);
        };
        let components = components.parse().map_err(|_| "too many components")?;
        let substitution = from.zip(to).map(|(from, to)| {
            let from = java_pattern(from, false)?;
            let to = pieces(to, from.captures_len() - 1, true)?;
            Ok::<_, String>((from, to))
        });
        Ok(Self::Mapping(Box::new(Mapping {
            components,
            format: pieces(format, components, false)?,
            filter: (filter.map(|filter| java_pattern(filter, true))).transpose()?,
            substitution: substitution.transpose()?,
            is_global: global.is_some(),
            to_lower_case: lower.is_some(),
        })))
    }
}

impl Mapping {
    /// `parameters` are the realm and then the components.
    fn apply(&self, parameters: &[&str]) -> Option<String> {
        if parameters.len() - 1 != self.components {
            return None;
        }
        let mut name = fill(&self.format, |number| parameters.get(number).copied());
        if (self.filter.as_ref()).is_some_and(|filter| !filter.is_match(&name)) {
            return None;
        }
        if let Some((from, to)) = &self.substitution {
            let replace =
                |groups: &regex::Captures| fill(to, |number| Some(groups.get(number)?.as_str()));
            name = (from.replacen(&name, usize::from(!self.is_global), replace)).into_owned();
        }
        Some(match self.to_lower_case {
            true => name.to_lowercase(),
            false => name,
        })
    }
}

fn pieces(text: &str, highest: usize, has_escapes: bool) -> Result<Vec<Piece>, String> {
    let (mut characters, mut pieces) = (text.chars(), Vec::new());
    while let Some(character) = characters.next() {
        pieces.push(match character {
            '\\' if has_escapes => Piece::Letter(characters.next().ok_or("a \\ ends it")?),
            '$' => {
                let digit = characters.next().and_then(|digit| digit.to_digit(10));
                let number = (digit.map(|digit| digit as usize)).filter(|&one| one <= highest);
                Piece::Numbered(number.ok_or(format!("a $ needs a digit up to {highest}"))?)
            }
            letter => Piece::Letter(letter),
        });
    }
    Ok(pieces)
}

fn fill<'a>(pieces: &[Piece], numbered: impl Fn(usize) -> Option<&'a str>) -> String {
    let mut text = String::new();
    for piece in pieces {
        match *piece {
            Piece::Letter(letter) => text.push(letter),
            Piece::Numbered(number) => text.push_str(numbered(number).unwrap_or_default()),
        }
    }
    text
}

/// Cluster managers write realms between `\Q` and `\E`, which `regex` does not know.
fn java_pattern(pattern: &str, is_whole: bool) -> Result<Regex, String> {
    let (mut rest, mut translated) = (pattern, String::new());
    while let Some((before, after)) = rest.split_once("\\Q") {
        let (quoted, after) = after.split_once("\\E").unwrap_or((after, ""));
        translated.extend([before, &regex::escape(quoted)]);
        rest = after;
    }
    translated.push_str(rest);
    if is_whole {
        translated = format!("^(?:{translated})$");
    }
    Regex::new(&translated).map_err(|error| {
        let explanation = error.to_string();
        explanation.lines().last().unwrap_or_default().to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = r"
        RULE:[2:$1@$0]([nd]n@\QHOME.COM\E$)s/.*/hdfs/
        RULE:[1:$1@$0](.*@AD\.COM)s/@.*///L
        RULE:[2:$2;$1](admin;.*)s/(\w+);(\w+)/$2_$1/
        RULE:[1:$1@$0](.*@DOTS)s/[.]|@DOTS//g
        RULE:[1:$1@$0](.*@KEPT)
        DEFAULT";

    fn user_of(principal: &str, is_mit: bool) -> Result<String, String> {
        let rules = Rules::parse(RULES, is_mit).unwrap();
        rules.user_of(principal, Some("HOME.COM"))
    }

    #[test]
    fn the_first_rule_that_applies_names_the_user() {
        for (principal, user) in [
            ("nn/one@HOME.COM", "hdfs"),
            ("ann/one@HOME.COM", "ann"),
            ("Bob@AD.COM", "bob"),
            ("joe/admin@ELSEWHERE", "joe_admin"),
            ("a.b.c@DOTS", "abc"),
            ("plain", "plain"),
        ] {
            assert_eq!(user_of(principal, false).unwrap(), user);
        }
    }

    #[test]
    fn only_mits_mechanism_lets_a_principal_stay_as_it_is() {
        for principal in ["nn/one@HOMEXCOM", "ann@KEPT", "ann@AD.COM.EVIL"] {
            assert!(user_of(principal, false).unwrap_err().contains(principal));
            assert_eq!(user_of(principal, true).unwrap(), principal);
        }
        for malformed in ["a/b/c@HOME.COM", r"ann\@x@HOME.COM", "@HOME.COM"] {
            assert!(user_of(malformed, true).is_err(), "{malformed}");
        }
    }

    #[test]
    fn a_bad_rule_is_quoted() {
        for rule in [
            "RULE:[1:$2]",
            "RULE:[1:$1]([)",
            "RULE:[1:$1]s/a/$1/",
            "RULES",
        ] {
            let problem = Rules::parse(&format!("DEFAULT {rule}"), false).unwrap_err();
            assert!(problem.contains(rule), "{problem}");
        }
    }
}
