//! Deletes a shuffle's directory, and tries again while it is still there or its disk is away.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use croupier_disk::{Deletion, Dir, Io, Tenant};
use tokio::time::sleep;

use super::Volume;

/// The pause doubles, so these take about ten minutes on a healthy disk. What is left then is
/// deleted after the next start.
const RETRIES: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(500);

impl Volume {
    /// Goes on in the background.
    pub(super) fn delete(self: &Arc<Self>, name: &str) {
        if let Some(dir) = self.home.child(name) {
            let first = start(&dir);
            self.background.spawn(self.clone().see_through(first, dir));
        }
    }

    async fn see_through(self: Arc<Self>, mut deletion: Deletion, dir: Dir) {
        for retry in 0..RETRIES {
            deletion.finished().await;
            let (volume, deleted) = (self.clone(), dir.clone());
            let look = move |io: &Io<'_>| volume.is_rid_of(io, &deleted);
            if let Ok(Ok(true)) = self.disk().run(Tenant::DELETION, look).await {
                return;
            }
            sleep(FIRST_PAUSE * (1 << retry)).await;
            while !self.is_healthy() {
                sleep(FIRST_PAUSE).await;
            }
            deletion = start(&dir);
        }
    }

    /// A directory is also missing while its disk is.
    fn is_rid_of(&self, io: &Io<'_>, dir: &Dir) -> io::Result<bool> {
        match io.identity(&dir.join(io, "")?) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.claim.is_in_place(io),
            found => found.map(|_| false),
        }
    }
}

fn start(dir: &Dir) -> Deletion {
    let deletion = Deletion::default();
    deletion.start_whole(dir);
    deletion
}
