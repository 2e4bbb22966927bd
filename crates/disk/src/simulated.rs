//! Takes the place of `system.rs`: tasks on the caller's runtime for threads. A job cannot block
//! there, so it waits for its device once, before it begins.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::root::Mount;
use crate::{Disk, Io, Options};

/// The tasks that wait for a job.
#[derive(Default)]
pub(crate) struct Idlers(Mutex<Vec<oneshot::Sender<()>>>);

impl Idlers {
    pub(crate) fn notify_one(&self) -> bool {
        self.0.lock().pop().is_some()
    }

    pub(crate) fn notify_all(&self) {
        self.0.lock().clear();
    }

    async fn wait(&self) {
        let (sender, dropped) = oneshot::channel();
        self.0.lock().push(sender);
        let _ = dropped.await;
    }
}

pub(crate) fn start_thread(disk: Disk, thread: usize) -> io::Result<()> {
    tokio::spawn(serve(disk, thread));
    Ok(())
}

async fn serve(disk: Disk, thread: usize) {
    while !disk.0.state.lock().closed {
        let Some(queued) = disk.0.state.lock().queue.pop() else {
            disk.0.idlers.wait().await;
            continue;
        };
        if let Some(faults) = &disk.0.options.faults {
            let waiting = Io::begin(&disk, thread);
            faults.wait_for_device(disk.name().as_ref()).await;
            waiting.note_progress();
        }
        disk.0.files.let_this_thread_close();
        queued.run(&disk, thread);
    }
}

pub(crate) struct Ticker(AbortHandle);

impl Ticker {
    pub(crate) fn start(
        interval: Duration,
        mut tick: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(interval).await;
                tick();
            }
        });
        Ok(Self(task.abort_handle()))
    }

    pub(crate) fn stop(&self) {
        self.0.abort();
    }
}

pub(crate) fn find_mounts(roots: &[PathBuf], options: &Options) -> io::Result<Vec<Option<Mount>>> {
    let find = |root: &PathBuf| Mount::find(root, options.opener).ok();
    Ok(roots.iter().map(find).collect())
}
