//! The merges that a start finds in the state store.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use croupier_base::host::Background;
use croupier_state::Batch;
use roaring::RoaringBitmap;

use super::record::{self, Reached, Record};
use super::{Merges, Offer, Shared, attempt};
use crate::protocol::Names;
use crate::registry::HashedDirs;

impl Merges {
    pub(crate) fn recover(shared: Shared, background: &Background) -> Self {
        let (shared, mut attempts) = (Arc::new(shared), HashMap::new());
        let (mut repairs, mut in_doubt) = (Batch::default(), HashMap::<_, Vec<_>>::new());
        shared.store.scan(record::PREFIX, |key, value| {
            let Some((app_id, record)) = record::parse(key, value) else {
                return tracing::warn!("skipping a stored merge that cannot be read");
            };
            match record {
                Record::Attempt(spelled, sub_dirs) => {
                    // Without its directories it merges nothing, but it keeps its records.
                    let locate = |paths, count| HashedDirs::locate(&shared.disks, paths, count);
                    let none = Names::default();
                    if let Ok(dirs) = locate(&spelled.paths, sub_dirs).or_else(|_| locate(&none, 1))
                    {
                        let offer = Offer {
                            spelled,
                            sub_dirs,
                            dirs,
                        };
                        attempts.insert(app_id.to_owned(), attempt(&shared, app_id, offer, true));
                    }
                }
                Record::Shuffle {
                    attempt_id,
                    shuffle_id,
                    merge_id,
                    reached,
                    boot_id,
                } => {
                    let Some(attempt) = attempts.get(app_id).filter(|known| known.id == attempt_id)
                    else {
                        return repairs.remove(key);
                    };
                    let is_of_this_boot = boot_id.is_some() && boot_id == shared.boot_id();
                    let (reached, is_in_doubt) = match reached {
                        Reached::Adopted if boot_id.is_none() => {
                            in_doubt.entry(app_id.to_owned()).or_default();
                            return attempt.adopt(shuffle_id, merge_id, &mut repairs);
                        }
                        // It has no checksums to be verified by.
                        Reached::Adopted if !is_of_this_boot => {
                            (Reached::Finalized(RoaringBitmap::new()), true)
                        }
                        Reached::Adopted => (reached, true),
                        Reached::Finalized(ref reported) if !reported.is_empty() => {
                            (reached, !is_of_this_boot)
                        }
                        _ => (reached, false),
                    };
                    attempt.restore(shuffle_id, merge_id, reached);
                    if is_in_doubt {
                        let merges = in_doubt.entry(app_id.to_owned()).or_default();
                        merges.push([shuffle_id, merge_id]);
                    }
                }
            }
        });
        drop(shared.store.commit(repairs));
        for (app_id, attempt) in &attempts {
            // The last process may have ended with deletions under way.
            attempt.sweep();
            if let Some(merges) = in_doubt.remove(app_id) {
                attempt.is_in_doubt.store(true, SeqCst);
                background.handle().spawn(attempt.clone().verify(merges));
            }
        }
        Self {
            shared,
            attempts: attempts.into(),
        }
    }
}
