mod batches;
mod cipher;
mod disk;
mod pair;
mod requests;
mod store;
mod worker;

use std::fmt::Debug;
use std::time::Duration;

pub use batches::{Batch, batch, in_range, interleaved, joined, large_batch, split};
pub use disk::{SEGMENTS, Tampering, files_beneath, segments_of, usage};
pub use requests::{
    APP, KEY, WHOLE, chunks, ids, list, local_chunks, merged_frame, next_frame, open_request,
    push_header, push_merged, push_merged_to, read, shuffle_key,
};
pub use store::Bucket;
pub use worker::Worker;

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for a state that nothing announces.
pub async fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let looking = async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, looking).await;
    outcome.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

/// Turns a deadlock into a failure.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.expect("it never ended")
}

/// The text of the failure frame that answered a request.
#[track_caller]
pub fn failure(outcome: Result<impl Debug, croupier_celeborn::client::Error>) -> String {
    match outcome {
        Err(croupier_celeborn::client::Error::Failure(text)) => text,
        other => panic!("expected a failure frame, and got {other:?}"),
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}
