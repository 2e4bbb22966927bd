//! Hadoop's `AccessControlList`.

/// The users, and the groups of users, who are allowed something.
#[derive(Clone, Debug, Default)]
pub struct Acl {
    users: Vec<String>,
    groups: Vec<String>,
}

impl Acl {
    /// `*` alone in either list allows everyone. A user `~NAME` stands for all on whose behalf
    /// the proxy user `NAME` calls.
    pub fn new(users: Vec<String>, groups: Vec<String>) -> Self {
        Self { users, groups }
    }

    /// Reads Hadoop's form, `USER,USER GROUP,GROUP`. One that starts with a space has only groups.
    pub fn parse(text: &str) -> Self {
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        Self::new(items(users), items(groups))
    }

    /// `groups` is called only if the names do not decide.
    pub(crate) fn allows<'a>(
        &self,
        user: &str,
        real_user: Option<&str>,
        groups: impl FnOnce() -> &'a [String],
    ) -> bool {
        let is_named = |name: &String| match name.strip_prefix('~') {
            Some(name) => Some(name) == real_user,
            None => name == user,
        };
        self.users == ["*"]
            || self.groups == ["*"]
            || self.users.iter().any(is_named)
            || (!self.groups.is_empty() && groups().iter().any(|one| self.groups.contains(one)))
    }
}

pub fn items(text: &str) -> Vec<String> {
    let items = text.split([',', '\n']).map(str::trim);
    (items.filter(|item| !item.is_empty()).map(str::to_owned)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_come_before_the_space_and_groups_after_it() {
        let groups = ["ops".to_owned()];
        let allows = |acl| Acl::parse(acl).allows("ann", Some("hue"), || &groups);
        for acl in ["*", " *", "bob,ann", "bob dev, ops", " ops", "~hue"] {
            assert!(allows(acl), "{acl:?}");
        }
        for acl in ["", " ", "ops", " ann", "bob, ann", "hue", "~ann", "*,bob"] {
            assert!(!allows(acl), "{acl:?}");
        }
    }
}
