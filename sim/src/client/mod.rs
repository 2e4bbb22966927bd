//! A model of Spark with Celeborn's client, on the real protocol: one application after the other.

mod commit;
mod connections;
mod driver;
mod job;
mod mapper;
mod reader;
mod rows;
mod slots;
mod stage;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use croupier_celeborn::protocol::DecodeError;
use tokio::time::{sleep, timeout};
use tracing::info;

use self::connections::CallError;
use self::driver::Driver;
use crate::history::{self, Event};
use crate::host::Host;
use crate::ledger::Ledger;
use crate::machine::{Failure, Main, Service};
use crate::scenario::Scenario;

/// Why a stage fails. Spark would run it again.
#[derive(Debug, thiserror::Error)]
enum JobError {
    #[error("no master grants slots: {0}")]
    Master(#[from] CallError),
    #[error("the master's offer is unreadable: {0}")]
    Offer(#[from] DecodeError),
    #[error("too few workers take slots")]
    NoSlots,
    #[error("a batch cannot be pushed")]
    Push,
    #[error("no copy of {0} is committed")]
    Commit(String),
    #[error("no copy of {0} can be read")]
    Read(String),
}

#[derive(Clone)]
pub struct ClientService {
    host: Host,
    ledger: Ledger,
    scenario: Arc<Scenario>,
    is_done: Arc<AtomicBool>,
}

impl ClientService {
    pub fn new(host: Host, ledger: Ledger, scenario: Arc<Scenario>) -> Self {
        Self {
            host,
            ledger,
            scenario,
            is_done: Arc::default(),
        }
    }

    /// Whether its last application has ended.
    pub fn is_done(&self) -> bool {
        self.is_done.load(Relaxed)
    }

    async fn run_applications(&self) {
        let mut number = 0;
        while history::now() < self.scenario.faults_end {
            let is_rerun = self.scenario.reuses_ids && fastrand::u8(..4) > 0;
            (self.run_application(&format!("{}_{number}", self.host), is_rerun)).await;
            match is_rerun {
                true => history::count(Event::ReusedId),
                false => number += 1,
            }
            sleep(Duration::from_millis(fastrand::u64(..500))).await;
        }
        let driver = self.driver(&format!("{}_last", self.host));
        beating(&driver, job::prove_recovery(&driver)).await;
        driver.say_goodbye().await;
    }

    /// `is_rerun` says that the next run will have the same id.
    async fn run_application(&self, app_id: &str, is_rerun: bool) {
        let driver = self.driver(app_id);
        let scenario = &self.scenario;
        let lifetime = fastrand::u64(
            500..if fastrand::bool() {
                3000
            } else {
                scenario.faults_end
            },
        );
        let end = history::now() + lifetime;
        let work = job::work(&driver, end, || self.rival(app_id));
        // A killed driver's files wait for its time-out, unless its successor ends them.
        let is_succeeded = is_rerun && end + 1000 < scenario.faults_end;
        let may_die = !scenario.has_one_failure && (is_succeeded || scenario.has_time_outs());
        if !may_die || fastrand::bool() {
            beating(&driver, work).await;
            driver.say_goodbye().await;
        } else {
            let _ = timeout(Duration::from_millis(lifetime), beating(&driver, work)).await;
            info!("the driver of run {} is killed", driver.run);
            history::count(Event::DriverKill);
        }
    }

    /// A second run under the id of a live one. It should be refused, and must do no harm.
    async fn rival(&self, app_id: &str) {
        let rival = self.driver(app_id);
        // Nothing is promised to it.
        self.ledger.end_run(rival.run);
        history::count(Event::Rival);
        job::intrude(&rival).await;
        rival.say_goodbye().await;
    }

    fn driver(&self, app_id: &str) -> Driver {
        let (ledger, scenario) = (self.ledger.clone(), self.scenario.clone());
        let driver = Driver::new(app_id.to_owned(), self.host, ledger, scenario);
        info!("run {} of {app_id} begins", driver.run);
        driver
    }
}

async fn beating(driver: &Driver, work: impl Future<Output = ()>) {
    tokio::select! {
        () = work => {}
        never = driver.keep_beating() => match never {},
    }
}

/// Faults only pause a client's machine. Its drivers are killed one by one.
impl Service for ClientService {
    fn start(&mut self) -> Result<Main, Failure> {
        let client = self.clone();
        Ok(tokio::spawn(async move {
            client.run_applications().await;
            client.is_done.store(true, Relaxed);
            std::future::pending().await
        }))
    }
}
