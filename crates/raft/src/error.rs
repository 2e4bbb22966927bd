use std::path::PathBuf;

/// Why a master cannot start or go on. Each message says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "cannot read {}: {cause}. Mend that, or start once with --start-empty: one of several \
         masters then gets the state from the others, and a single one learns it from its workers",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("{} has format {version}: run the release that wrote it, or a later one", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    #[error(
        "this master's state belongs to a group ({0}), and its settings list no other master. \
         List them again or, if the others are lost for good, start once with --leave-group"
    )]
    PeersMissing(String),
    #[error(
        "this master's state belongs to another cluster than that of {0}. Correct its peer list \
         or its state directory, or remove raft.redb from the latter to have it join them"
    )]
    OtherCluster(String),
    #[error(
        "this master's peer list is {own}, and most masters have {others}: give it the same list"
    )]
    WrongPeers { own: String, others: String },
    #[error("the leader at {leader} does not admit this master: {reason}")]
    NotAdmitted { leader: String, reason: String },
    #[error("Raft has failed: {0}. Start this master again")]
    Raft(String),
}

impl Error {
    pub(crate) fn raft(cause: impl ToString) -> Self {
        Self::Raft(cause.to_string())
    }
}

/// Why a request to the group was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Asking again will not help.
    #[error("{0}")]
    Refused(String),
    /// It may help, later or at another master.
    #[error("{0}")]
    Unavailable(String),
}

impl CallError {
    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    pub(crate) fn malformed() -> Self {
        Self::Refused("a malformed message between masters".to_owned())
    }
}

/// The term is over. What was being committed may or may not have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this master no longer leads")]
pub struct Deposed;
