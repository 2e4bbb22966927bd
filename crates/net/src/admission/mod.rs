//! What every protocol's handshake needs: a deadline, a bound on how many are under way, a count
//! of refusals, and a certificate that can be renewed.

mod certificate;
mod queue;
mod refusals;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use croupier_auth::AuthError;
use croupier_base::metrics::Metric;
use croupier_base::settings::{Declaration, Setting, SettingError, Settings};
use tokio::time::sleep;

pub use self::certificate::Certificate;
use self::queue::{HandshakeQueue, QueueEntry};
use self::refusals::Refusals;
pub use self::refusals::{Cause, Refusal};
use crate::{Closed, Link};

/// Clients allow 30 s for each of two round trips, and most do not retry a handshake.
const TIMEOUT: Setting<Duration> = Setting::seconds(
    "croupier.auth.timeout",
    "60s",
    "How long a new connection may take to authenticate.",
);
/// After a restart all clients come back at once.
const MAX_HANDSHAKES: Setting<usize> = Setting::count(
    "croupier.auth.maxHandshakes",
    "20000",
    "The most connections that have not authenticated yet. Beyond it, the host with the most \
     loses its oldest.",
);

/// The settings of this module.
pub const DECLARATIONS: &[Declaration] = &[
    TIMEOUT.declaration,
    MAX_HANDSHAKES.declaration,
    certificate::RELOAD_INTERVAL.declaration,
];

const FAREWELL: Duration = Duration::from_secs(1);

/// Why a handshake ended without a client.
pub enum Failure {
    /// Any answer is queued on the link.
    Refused(Refusal),
    /// The peer left without asking for anything, as a health check does, or over a record.
    Closed(Closed),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Closed> for Failure {
    fn from(closed: Closed) -> Self {
        Self::Closed(closed)
    }
}

/// Watches over the handshakes of a service's new connections.
pub struct HandshakeSupervisor {
    timeout: Duration,
    queue: Arc<HandshakeQueue>,
    refusals: Refusals,
    tls_key: &'static str,
}

/// How a handshake ended, for [`HandshakeSupervisor::conclude`].
pub struct HandshakeOutcome<T> {
    outcome: Result<T, Failure>,
    /// Kept while a refusal is being explained.
    entry: Option<QueueEntry>,
}

impl HandshakeSupervisor {
    /// `tls_key` is the setting that turns TLS on in a client.
    pub fn new(settings: &Settings, tls_key: &'static str) -> Result<Self, SettingError> {
        let timeout = settings.get(&TIMEOUT)?;
        if timeout.is_zero() {
            return Err(TIMEOUT.invalid("expected a time above 0"));
        }
        Ok(Self {
            timeout,
            queue: HandshakeQueue::new(settings.get(&MAX_HANDSHAKES)?),
            refusals: Refusals::default(),
            tls_key,
        })
    }

    /// The refusals by cause, and the handshakes under way.
    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        let queue = self.queue.clone();
        let help = "Connections that have not authenticated yet.";
        let pending = Metric::gauge("pendingHandshakes", help, move || queue.taken() as f64);
        self.refusals.metrics().chain([pending])
    }

    /// Runs a handshake until it ends, takes too long or loses its place.
    pub async fn supervise<T>(
        &self,
        peer: IpAddr,
        handshake: impl Future<Output = Result<T, Failure>>,
    ) -> HandshakeOutcome<T> {
        let mut entry = self.queue.enter(peer);
        let refusal = tokio::select! {
            biased;
            outcome = handshake => return HandshakeOutcome { outcome, entry: Some(entry) },
            () = entry.lost() => {
                let key = MAX_HANDSHAKES.key();
                let detail = format!("too many connections wait to authenticate ({key})");
                Refusal::new(Cause::Crowded, detail)
            }
            () = sleep(self.timeout) => {
                let (timeout, key) = (self.timeout, TIMEOUT.key());
                let detail = format!("not authenticated within {timeout:?} ({key})");
                Refusal::new(Cause::Timeout, detail)
            }
        };
        HandshakeOutcome {
            outcome: Err(refusal.into()),
            entry: None,
        }
    }

    /// Counts a refusal, and lets the peer read it.
    pub async fn conclude<T>(
        &self,
        link: &mut Link,
        attempt: HandshakeOutcome<T>,
    ) -> Result<T, Closed> {
        let refusal = match attempt.outcome {
            Ok(admitted) => return Ok(admitted),
            Err(Failure::Refused(refusal)) => refusal,
            Err(Failure::Closed(Closed::Auth(error))) => self.explain(error),
            Err(Failure::Closed(closed)) => return Err(closed),
        };
        let closed = Closed::Protocol(refusal.to_string());
        self.note(link.peer().ip(), refusal);
        if let Some(mut entry) = attempt.entry {
            tokio::select! {
                () = say_why(link) => {}
                () = entry.lost() => {}
            }
        }
        Err(closed)
    }

    /// Notes how a connection ended, if that was over a record.
    pub async fn note_end(&self, link: &mut Link, closed: &Closed) {
        if let Closed::Auth(error) = closed {
            self.note(link.peer().ip(), self.explain(error.clone()));
            say_why(link).await;
        }
    }

    /// Counts a refusal, and logs it if it is the peer's first of its kind.
    pub fn note(&self, peer: IpAddr, refusal: Refusal) {
        self.refusals.note(peer, refusal);
    }

    fn explain(&self, error: AuthError) -> Refusal {
        if !error.is_not_tls() {
            return error.into();
        }
        let key = self.tls_key;
        let detail = format!("what came is not TLS; is {key} set on the client?");
        Refusal::new(Cause::Settings, detail)
    }
}

/// Gives a refused peer a moment to read its failure or its TLS alert.
async fn say_why(link: &mut Link) {
    let farewell = async {
        // After its alert, TLS refuses to seal the replies that are left.
        if let Ok(()) | Err(Closed::Auth(_)) = link.flush().await {
            link.finish().await;
        }
    };
    let _ = tokio::time::timeout(FAREWELL, farewell).await;
}
