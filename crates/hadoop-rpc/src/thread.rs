//! Runs what may wait for a file, a name service or a KDC away from the network's threads.

use std::io;

use tokio::sync::oneshot;

/// Not `spawn_blocking`, since a runtime that is dropped would wait for a silent KDC. The work goes
/// on when the future is dropped, so a permit that bounds it belongs inside it.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new().name("hadoop-rpc-auth".to_owned());
    thread.spawn(move || drop(sender.send(work())))?;
    outcome.await.map_err(io::Error::other)
}
