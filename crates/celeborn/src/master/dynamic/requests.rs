//! What an operator asks of any master about dynamic settings, and how the leader answers.

use std::collections::BTreeMap;

use croupier_raft::CallError;

use crate::dynamic::Level;
use crate::master::Master;
use crate::master::leader_state::LeaderState;
use crate::protocol::{Typed, pb};
use crate::rpc::Answer;
use crate::security::Received;

impl Master {
    /// The dynamic settings and tags in force, from whichever master leads.
    pub async fn dynamic_config(&self) -> Result<pb::DynamicConfig, CallError> {
        self.0.ask_leader(&pb::DynamicConfigRequest {}).await
    }

    /// Sets all of these values in the log, or refuses them all.
    pub async fn upsert_settings(
        &self,
        level: &Level,
        values: BTreeMap<String, String>,
    ) -> Result<(), CallError> {
        self.change_settings(level, values, Vec::new()).await
    }

    /// Removes these keys from the log, so that the file or a wider level decides again.
    pub async fn delete_settings(&self, level: &Level, keys: Vec<String>) -> Result<(), CallError> {
        self.change_settings(level, BTreeMap::new(), keys).await
    }

    async fn change_settings(
        &self,
        level: &Level,
        upsert: BTreeMap<String, String>,
        delete: Vec<String>,
    ) -> Result<(), CallError> {
        // Checked here too, since in the request an empty name stands for all.
        let (tenant, user) = (level.names()).map_err(|why| CallError::Refused(why.to_string()))?;
        let request = pb::ChangeSettings {
            tenant: tenant.to_owned(),
            user: user.to_owned(),
            upsert,
            delete,
        };
        let pb::OneWayMessageResponse {} = self.0.ask_leader(&request).await?;
        Ok(())
    }

    /// Gives a tag to workers or hosts, or takes it from them.
    pub async fn change_tag(&self, change: &pb::ChangeTag) -> Result<(), CallError> {
        let pb::OneWayMessageResponse {} = self.0.ask_leader(change).await?;
        Ok(())
    }

    /// Why this master has the last good values of its file of dynamic settings, if it does.
    pub fn file_problem(&self) -> Option<String> {
        self.0.config.sources.file.reading().problem
    }
}

impl LeaderState {
    pub(in crate::master) fn answer_dynamic(&self, message: &Received<'_>) -> Answer {
        match message.kind()? {
            pb::ChangeSettings::TYPE => {
                let change = message.parse()?;
                self.apply(|cluster, now| {
                    cluster.change_dynamic(now, |dynamic| dynamic.change_settings(&change))
                })?;
            }
            pb::ChangeTag::TYPE => {
                let change = message.parse()?;
                self.apply(|cluster, _| cluster.dynamic.change_tag(&change))?;
            }
            _ => {
                let list = self.apply(|cluster, _| cluster.dynamic.list(&cluster.workers));
                return Ok(list.to_bare());
            }
        }
        Ok(pb::OneWayMessageResponse {}.to_bare())
    }
}
