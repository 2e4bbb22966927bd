//! `hdfs dfsadmin -refresh HOST:PORT settings`.
//!
//! That command cannot use a token. So the caller supplies no value, and only has the daemon read
//! its own file again, of which [`Daemon::reload`] applies nothing but harmless keys.

use std::sync::Arc;

use hadoop_rpc::refresh::{
    GenericRefresh, GenericRefreshRequestProto, GenericRefreshResponseCollectionProto,
    GenericRefreshResponseProto,
};
use hadoop_rpc::{Context, RemoteException};
use tokio::sync::Semaphore;

use super::{methods, report};
use crate::daemon::Daemon;

pub struct Refresh {
    daemon: Arc<Daemon>,
    /// While the file's disk hangs, anonymous callers must not tie up every handler.
    only_one: Semaphore,
}

impl Refresh {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self {
            daemon,
            only_one: Semaphore::new(1),
        }
    }

    async fn run(
        &self,
        call: &Context,
        request: GenericRefreshRequestProto,
    ) -> Result<String, String> {
        if request.identifier() != "settings" || !request.args.is_empty() {
            return Err("only `settings` can be refreshed, and it takes no arguments".to_owned());
        }
        let _turn = (self.only_one.try_acquire()).map_err(|_| "a refresh is under way")?;
        let reloaded = methods::reload(&self.daemon, call).await;
        Ok(report::reload(
            &reloaded.map_err(|refusal| refusal.message)?,
        ))
    }
}

impl GenericRefresh for Refresh {
    /// The command hides an exception's message, so a failure is a response too.
    async fn refresh(
        &self,
        call: &Context,
        request: GenericRefreshRequestProto,
    ) -> Result<GenericRefreshResponseCollectionProto, RemoteException> {
        let outcome = self.run(call, request).await;
        let response = GenericRefreshResponseProto {
            exit_status: Some(outcome.is_err().into()),
            user_message: Some(outcome.unwrap_or_else(|reason| reason)),
            sender_name: Some("croupier".to_owned()),
        };
        Ok(GenericRefreshResponseCollectionProto {
            responses: vec![response],
        })
    }
}
