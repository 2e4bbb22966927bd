//! A worker's connection to whichever master leads.

use std::sync::Arc;
use std::time::Duration;

use croupier_net::{Closed, Link, Options};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use crate::protocol::control::{self, Content, Exception, Request};
use crate::protocol::{Address, DecodeError, Typed, format_address, parse_address};
use crate::rpc;
use crate::security::{Module, Security};

/// After this long without an answer the next master is asked too. A leader that is frozen keeps
/// its connections open, and the others have replaced it by then.
const SUSPICION: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum AskError {
    #[error("master {0}: {1}")]
    Unreachable(String, Closed),
    #[error("master {0} does not answer")]
    Silent(String),
    #[error("master {0} is not the leader")]
    NotLeader(String, Option<Address>),
    #[error("the master refuses: {0:.300}")]
    Refused(String),
    #[error("the master's reply is unreadable: {0}")]
    Unreadable(#[from] DecodeError),
}

pub(super) struct Masters {
    endpoints: Endpoints,
    /// The one to ask first.
    current: Address,
    link: Option<Link>,
    dialer: Dialer,
}

/// The masters that the settings name, which take turns.
struct Endpoints {
    all: Vec<Address>,
    last: usize,
}

struct Dialer {
    security: Arc<Security>,
    options: Options,
    timeout: Duration,
}

/// The leader's reply or refusal, and the connection to it.
type Answered<R> = (Result<R, AskError>, Link);

impl Masters {
    /// `None` without an endpoint.
    pub fn new(
        endpoints: Vec<Address>,
        security: Arc<Security>,
        options: Options,
        timeout: Duration,
    ) -> Option<Self> {
        Some(Self {
            current: endpoints.first()?.clone(),
            endpoints: Endpoints {
                all: endpoints,
                last: 0,
            },
            link: None,
            dialer: Dialer {
                security,
                options,
                timeout,
            },
        })
    }

    /// The one that answered last.
    pub fn name(&self) -> String {
        format_address(&self.current)
    }

    /// Asks each master in turn, and the leader that each may name. It may be cancelled.
    pub async fn ask<R: Typed>(&mut self, message: &impl Typed) -> Result<R, AskError> {
        let (dialer, request) = (&self.dialer, &self.dialer.request(message));
        let attempt = |master: Address, link| async move {
            let outcome = dialer.ask(&master, link, request).await;
            (master, outcome)
        };
        let mut attempts = FuturesUnordered::new();
        attempts.push(attempt(self.current.clone(), self.link.take()));
        let (mut asking, mut tries_left) =
            (vec![self.current.clone()], 2 * self.endpoints.all.len() - 1);
        loop {
            let failure = tokio::select! {
                Some((master, outcome)) = attempts.next() => match outcome {
                    Ok((reply, link)) => {
                        (self.current, self.link) = (master, Some(link));
                        return reply;
                    }
                    Err(error) => Some((master, error)),
                },
                () = sleep(SUSPICION) => None,
            };
            let next = match &failure {
                Some((_, AskError::NotLeader(_, Some(leader)))) => Some(leader.clone()),
                _ => self.endpoints.next_but(&asking),
            };
            if let Some((master, error)) = failure {
                asking.retain(|other| *other != master);
                if asking.is_empty() {
                    self.current = next.clone().unwrap_or(master);
                    if tries_left == 0 {
                        return Err(error);
                    }
                }
            }
            let next = next.or_else(|| asking.is_empty().then(|| self.current.clone()));
            if let Some(master) = next.filter(|one| tries_left > 0 && !asking.contains(one)) {
                tries_left -= 1;
                asking.push(master.clone());
                attempts.push(attempt(master, None));
            }
        }
    }

    /// Resolves when the master ends the connection, which is the first sign of its restart.
    pub async fn hung_up(&mut self) {
        match &mut self.link {
            Some(link) => drop(link.fill(1).await),
            None => std::future::pending().await,
        }
        self.link = None;
    }
}

impl Endpoints {
    fn next_but(&mut self, passed_over: &[Address]) -> Option<Address> {
        let count = self.all.len();
        let mut in_turn = (1..=count).map(|step| (self.last + step) % count);
        self.last = in_turn.find(|&number| !passed_over.contains(&self.all[number]))?;
        Some(self.all[self.last].clone())
    }
}

impl Dialer {
    fn request(&self, message: &impl Typed) -> Vec<u8> {
        let endpoint = match self.security.has_internal_ports() {
            true => control::MASTER_INTERNAL,
            false => control::MASTER,
        };
        let content = Content::Message(message.to_bare());
        Request { endpoint, content }.encode()
    }

    /// An error means that another master may do better.
    async fn ask<R: Typed>(
        &self,
        master: &Address,
        link: Option<Link>,
        request: &[u8],
    ) -> Result<Answered<R>, AskError> {
        let name = || format_address(master);
        let (reply, link) = (timeout(self.timeout, self.call(master, link, request)).await)
            .map_err(|_| AskError::Silent(name()))?
            .map_err(|closed| AskError::Unreachable(name(), closed))?;
        let reply = match Content::decode(&reply)? {
            Content::Message(reply) => reply.parse().map_err(AskError::from),
            Content::Failure(Exception {
                leader: Some(named),
                ..
            }) => {
                return Err(AskError::NotLeader(
                    name(),
                    parse_address(&named.internal_peer),
                ));
            }
            Content::Failure(exception) => Err(AskError::Refused(exception.message)),
            _ => Err(DecodeError::Invalid("class of a reply").into()),
        };
        Ok((reply, link))
    }

    async fn call(
        &self,
        master: &Address,
        link: Option<Link>,
        request: &[u8],
    ) -> Result<(Vec<u8>, Link), Closed> {
        let mut link = match link {
            Some(link) => link,
            None => {
                let mut link = Link::dial(master.clone(), &self.options).await?;
                self.security.introduce(&mut link, Module::Rpc).await?;
                link
            }
        };
        let limit = self.options.input.largest_lease() / 2;
        Ok((rpc::call(&mut link, request, limit).await?, link))
    }
}
