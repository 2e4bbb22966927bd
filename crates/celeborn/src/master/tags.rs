//! Which workers a user's shuffles may be placed on.

use croupier_base::settings::{Declaration, Setting};
use tracing::warn;

use super::dynamic::Dynamic;
use crate::dynamic::{Key, Reach, TagExpression};
use crate::protocol::{StorageType, pb};

const ENABLED: Setting<bool> = Setting::flag(
    "celeborn.tags.enabled",
    "true",
    "Whether [tags](tenants.md#tags) narrow the workers that a shuffle is placed on.",
);
const EXPRESSION: Setting<TagExpression> = Setting::new(
    "celeborn.tags.tagsExpr",
    "list",
    "",
    "Shuffles are placed only on workers that have all of these tags.",
    TagExpression::parse,
);
pub(super) const PREFERS_CLIENT: Setting<bool> = Setting::flag(
    "celeborn.tags.preferClientTagsExpr",
    "",
    "Whether the client's tags count, rather than the master's. By default they count where the \
     master has none, unless a file of dynamic settings is read.",
);

pub(super) const DECLARATIONS: [Declaration; 3] = [
    ENABLED.declaration,
    EXPRESSION.declaration,
    PREFERS_CLIENT.declaration,
];
pub(super) const KEYS: &[Key] = &[
    Key::new(&ENABLED, Reach::System),
    Key::new(&EXPRESSION, Reach::User),
    Key::new(&PREFERS_CLIENT, Reach::User),
];

/// What a client asks of the workers for a shuffle.
#[derive(Clone, Default)]
pub(super) struct Needs {
    tags: TagExpression,
    pub replicas: bool,
    /// It will have nothing but a remote store.
    pub store: bool,
}

impl Needs {
    pub fn of(request: &pb::RequestSlots) -> Result<Self, String> {
        let tags = TagExpression::parse(&request.tags_expr);
        Ok(Self {
            tags: tags.map_err(|expected| format!("{}: expected {expected}", EXPRESSION.key()))?,
            replicas: request.should_replicate,
            store: StorageType::check_served(request.available_storage_types, false).is_err(),
        })
    }
}

impl Dynamic {
    /// The tags that a worker must have to take this user's shuffle.
    pub fn tags_for(&self, user: &pb::UserIdentifier, needs: &Needs) -> TagExpression {
        let levels = self.levels();
        let own = levels.for_user(&EXPRESSION, user).unwrap_or_default();
        match levels.for_user(&PREFERS_CLIENT, user) {
            _ if levels.system(&ENABLED) == Some(false) => TagExpression::default(),
            Some(true) => needs.tags.clone(),
            None if own.is_empty() => needs.tags.clone(),
            Some(false) | None => own,
        }
    }

    /// The client is never told that its tags do not count.
    pub fn warn_if_overruled(&self, app_id: &str, user: &pb::UserIdentifier, needs: &Needs) {
        let (asked, used) = (&needs.tags, self.tags_for(user, needs));
        if !asked.is_empty() && *asked != used {
            let key = PREFERS_CLIENT.key();
            warn!("application {app_id} asks for the tags [{asked}] and gets [{used}]; see {key}");
        }
    }
}
