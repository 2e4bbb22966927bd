//! Who is at the other end of a connection, and for whom it may speak.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock, Weak};

use croupier_auth::Secret;
use croupier_net::admission::{Cause, HandshakeSupervisor, Refusal};

/// Whom a connection's handshake has shown to be at its other end.
#[derive(Clone)]
pub struct Caller {
    rank: Rank,
    app_id: Option<Arc<str>>,
    driver: Option<Arc<str>>,
    connection: Arc<Connection>,
    /// Where refusals are counted, and whose they are.
    witness: Option<(Arc<HandshakeSupervisor>, IpAddr)>,
}

/// Each may send what those before it may.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Application,
    Worker,
    Master,
}

/// What the requests of one connection share.
#[derive(Default)]
struct Connection {
    /// It comes from a single run of an application, unlike one from another worker.
    is_of_one_run: bool,
    /// The application whose data it touched first, and the driver of that data.
    first_run: OnceLock<(String, String)>,
}

/// Remembers a connection without keeping it open. The default is one that has ended.
#[derive(Clone, Default)]
pub(crate) struct ConnectionRef(Weak<Connection>);

impl ConnectionRef {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn is_of(&self, caller: &Caller) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&caller.connection)
    }
}

/// Whether two names of drivers are both known, and differ.
pub(crate) fn are_rivals(one: &str, other: &str) -> bool {
    !one.is_empty() && !other.is_empty() && one != other
}

/// The name of the driver that made up this secret.
pub(crate) fn driver_with(secret: &Secret) -> String {
    format!("{:032x}", secret.fingerprint())
}

/// A caller asked for something that is not its own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{who} is not authorized for {what}")]
pub struct Unauthorized {
    who: String,
    what: &'static str,
}

impl Caller {
    /// One that may name any application: a worker, or a master on a worker's port.
    pub fn unrestricted() -> Self {
        Self {
            rank: Rank::Worker,
            app_id: None,
            driver: None,
            connection: Arc::default(),
            witness: None,
        }
    }

    /// This master, or another on the Raft port.
    pub(crate) fn master() -> Self {
        Self {
            rank: Rank::Master,
            ..Self::unrestricted()
        }
    }

    /// One that has proved to be this application.
    pub fn application(app_id: &str) -> Self {
        Self {
            rank: Rank::Application,
            app_id: Some(app_id.into()),
            ..Self::unrestricted()
        }
    }

    /// Anybody on a port for applications, while authentication is off.
    pub(super) fn unproven(may_be_worker: bool) -> Self {
        let connection = Connection {
            is_of_one_run: true,
            ..Connection::default()
        };
        Self {
            rank: match may_be_worker {
                true => Rank::Worker,
                false => Rank::Application,
            },
            connection: connection.into(),
            ..Self::unrestricted()
        }
    }

    pub(super) fn holding(app_id: &str, secret: &Secret) -> Self {
        Self {
            driver: Some(driver_with(secret).into()),
            ..Self::application(app_id)
        }
    }

    /// For a control request, which gives the address on which its driver listens.
    pub fn sent_by(&self, sender: Option<String>) -> Self {
        Self {
            driver: self.driver.clone().or_else(|| sender.map(Arc::from)),
            ..self.clone()
        }
    }

    /// Tells the runs of one application id apart: by their secrets, or without authentication by
    /// their drivers' addresses. Empty if it is not known.
    pub(crate) fn driver(&self) -> &str {
        self.driver.as_deref().unwrap_or_default()
    }

    /// The application whose secret it has proved.
    pub(crate) fn app_id(&self) -> Option<&str> {
        self.app_id.as_deref()
    }

    /// Whether it has proved a secret.
    pub(crate) fn is_authenticated(&self) -> bool {
        self.app_id.is_some()
    }

    pub(crate) fn connection(&self) -> ConnectionRef {
        ConnectionRef(Arc::downgrade(&self.connection))
    }

    /// Whether data of this driver can be its own. An executor without a secret names no driver,
    /// so its connection is held to the run that it began with.
    pub(crate) fn may_be_of(&self, app_id: &str, driver: &str) -> bool {
        if self.driver.is_some() || !self.connection.is_of_one_run {
            return !are_rivals(self.driver(), driver);
        }
        let first = (self.connection.first_run).get_or_init(|| (app_id.into(), driver.into()));
        !(first.0 == app_id && are_rivals(&first.1, driver))
    }

    pub(super) fn seen_by(self, handshakes: Arc<HandshakeSupervisor>, peer: IpAddr) -> Self {
        Self {
            witness: Some((handshakes, peer)),
            ..self
        }
    }

    /// Every request that names an application, or a stream of one, passes here.
    pub(crate) fn authorize(&self, app_id: &str) -> Result<(), Unauthorized> {
        match &self.app_id {
            Some(own) if **own != *app_id => Err(self.refuse("another application's data")),
            _ => Ok(()),
        }
    }

    pub(super) fn authorize_server(&self) -> Result<(), Unauthorized> {
        match self.rank >= Rank::Worker {
            true => Ok(()),
            false => Err(self.refuse("the requests of masters and workers")),
        }
    }

    pub(super) fn authorize_master(&self) -> Result<(), Unauthorized> {
        match self.rank == Rank::Master {
            true => Ok(()),
            false => Err(self.refuse("the requests of masters")),
        }
    }

    fn refuse(&self, what: &'static str) -> Unauthorized {
        let who = match &self.app_id {
            Some(app_id) => format!("application {app_id}"),
            None => "a caller on this port".to_owned(),
        };
        let error = Unauthorized { who, what };
        if let Some((handshakes, peer)) = &self.witness {
            handshakes.note(*peer, Refusal::new(Cause::NotAuthorized, &error));
        }
        error
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Caller").field(&self.app_id).finish()
    }
}
