//! What an application's driver asks of a worker: to reserve, commit and destroy slots.

mod commit;
mod destroy;
mod reserve;
mod settle;

pub(super) use commit::commit;
pub(super) use destroy::destroy;
pub(super) use reserve::reserve;

use super::storage::FileName;

/// One id in a request.
struct Named<'a> {
    id: &'a String,
    is_replica: bool,
    /// `None` if no file can have this id.
    name: Option<FileName>,
}

fn named<'a>(primaries: &'a [String], replicas: &'a [String]) -> impl Iterator<Item = Named<'a>> {
    let of = |ids: &'a [String], is_replica| {
        ids.iter().map(move |id| Named {
            id,
            is_replica,
            name: FileName::from_unique_id(id, is_replica),
        })
    };
    of(primaries, false).chain(of(replicas, true))
}
