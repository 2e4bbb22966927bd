//! A thread for work that no request waits for.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Dropping it ends its tasks, and waits for none of them.
pub(crate) struct Background {
    pub(crate) runtime: Handle,
    stop_on_drop: Mutex<Option<oneshot::Sender<()>>>,
}

impl Background {
    pub(crate) fn start(name: &str) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let runtime = (Builder::new_current_thread().enable_all())
            .thread_name(format!("{name}-poll"))
            .build()?;
        let background = Self {
            runtime: runtime.handle().clone(),
            stop_on_drop: Some(stop).into(),
        };
        let thread = std::thread::Builder::new().name(name.to_owned());
        thread.spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(background)
    }

    pub(crate) fn stop(&self) {
        self.stop_on_drop.lock().take();
    }
}

/// The pauses between attempts at something that an operator may have to mend first.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) async fn pause(&mut self) {
        self.0 = (2 * self.0).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        tokio::time::sleep(self.0).await;
    }
}
