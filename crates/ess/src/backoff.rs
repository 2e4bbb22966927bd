//! The pauses between attempts at something that an operator may have to mend first.

use std::time::Duration;

#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) async fn pause(&mut self) {
        self.0 = (2 * self.0).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        tokio::time::sleep(self.0).await;
    }
}
