//! The promises that a run can find broken.

/// Why a seed fails. The texts name the shuffle and the machine.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("wrong rows: {0}")]
    WrongRows(String),
    #[error("a committed file is lost: {0}")]
    LostFile(String),
    #[error("one failure has cost a replicated shuffle: {0}")]
    NotMasked(String),
    #[error("live data is deleted: {0}")]
    LiveDeleted(String),
    #[error("a healthy worker is called unknown: {0}")]
    HealthyUnknown(String),
    #[error("ended data is not deleted: {0}")]
    Leak(String),
    #[error("the cluster does not recover: {0}")]
    NoRecovery(String),
    #[error("a process has failed: {0}")]
    Crash(String),
}
