//! What an application does with its shuffles.

use std::time::Duration;

use croupier_celeborn::client::request_id;
use croupier_celeborn::protocol::{ShuffleKey, pb};
use tokio::time::sleep;
use tracing::info;

use super::driver::Driver;
use super::reader::Shuffle;
use super::{JobError, stage};
use crate::Violation;
use crate::history::{self, Millis};

/// All workers have registered by then, unless a fault has kept them from it.
const WARM_UP: Millis = 2500;
const RECOVERED_WITHIN: Millis = 10_000;

/// Writes, reads and drops shuffles until `end`. One that outlasts the faults audits what it has.
pub async fn work<F: Future<Output = ()>>(driver: &Driver, end: Millis, rival: impl Fn() -> F) {
    let (mut held, mut ids) = (Vec::<Shuffle>::new(), 0..);
    let faults_end = driver.scenario.faults_end;
    if driver.scenario.has_one_failure {
        sleep_until(WARM_UP).await;
    }
    while history::now() < end.min(faults_end) {
        let any = fastrand::usize(..held.len().max(1));
        match fastrand::u8(..10) {
            0..=3 if !held.is_empty() => note(driver, &held[any].key, held[any].read(driver).await),
            4 if !held.is_empty() => unregister(driver, &held.remove(any).key).await,
            5 if !held.is_empty() && driver.scenario.has_rivals => rival().await,
            _ => {
                let key = key_of(driver, ids.next().unwrap_or_default());
                let is_replicated = driver.scenario.has_one_failure || fastrand::bool();
                let written = stage::write(driver, &key, is_replicated).await;
                note(driver, &key, written.map(|shuffle| held.push(shuffle)));
            }
        }
        sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    }
    if history::now() >= faults_end {
        sleep_until(driver.scenario.calm_at()).await;
        for shuffle in &held {
            shuffle.audit(driver).await;
            note(driver, &shuffle.key, shuffle.read(driver).await);
        }
    }
}

/// Tries to write the first shuffle, whose key another run has.
pub async fn intrude(rival: &Driver) {
    let key = key_of(rival, 0);
    note(
        rival,
        &key,
        stage::write(rival, &key, false).await.map(drop),
    );
}

/// Once the faults are over, a replicated shuffle must soon succeed.
pub async fn prove_recovery(driver: &Driver) {
    let calm = driver.scenario.calm_at();
    sleep_until(calm).await;
    for id in 0.. {
        let (key, is_last_try) = (
            key_of(driver, id),
            history::now() >= calm + RECOVERED_WITHIN,
        );
        let outcome = async { stage::write(driver, &key, true).await?.read(driver).await };
        match outcome.await {
            Ok(()) => return,
            Err(error) if is_last_try => {
                return history::fail(Violation::NoRecovery(format!("shuffle {key}: {error}")));
            }
            Err(_) => sleep(Duration::from_millis(500)).await,
        }
    }
}

fn note(driver: &Driver, key: &ShuffleKey, outcome: Result<(), JobError>) {
    let Err(error) = outcome else { return };
    let problem = format!("shuffle {key} of run {}: {error}", driver.run);
    match driver.scenario.has_one_failure {
        true => history::fail(Violation::NotMasked(problem)),
        false => info!("{problem}"),
    }
}

async fn unregister(driver: &Driver, key: &ShuffleKey) {
    driver.ledger.end_shuffle(driver.run, key);
    let request = pb::UnregisterShuffle {
        app_id: key.app_id.clone(),
        shuffle_id: key.shuffle_id,
        request_id: request_id(),
    };
    let _: Result<pb::UnregisterShuffleResponse, _> = driver.ask_master(&request).await;
}

fn key_of(driver: &Driver, shuffle_id: i32) -> ShuffleKey {
    ShuffleKey {
        app_id: driver.app_id.clone(),
        shuffle_id,
    }
}

async fn sleep_until(at: Millis) {
    sleep(Duration::from_millis(at.saturating_sub(history::now()))).await;
}
