//! The verdict behind `/ready` and `croupier ready`: whether a rolling restart may go on.

use serde::Serialize;

use super::Health;
use crate::problems::{DISKS_FULL, Status};
use crate::role::Role;

#[derive(Serialize)]
pub struct Readiness {
    pub ready: bool,
    /// Why not; empty if it is.
    pub obstacle: String,
}

impl Readiness {
    pub fn of(role: &dyn Role, health: &Health) -> Self {
        // `serve` reads what executors have written, for which it needs no room.
        let needs_room = role.shuffle_service().is_none();
        let obstacle = match health.status {
            Status::Failed => Some("its health is failed".to_owned()),
            _ if needs_room && health.problems.iter().any(|one| one.state == DISKS_FULL) => {
                Some("its disks are full".to_owned())
            }
            Status::Ok | Status::Degraded => role.obstacle(),
        };
        Self {
            ready: obstacle.is_none(),
            obstacle: obstacle.unwrap_or_default(),
        }
    }
}
