//! The routes for settings that change while the cluster runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use croupier_celeborn::dynamic::Level;
use croupier_celeborn::master::Master;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::format::list;
use super::process::ConfigData;
use super::wire::{Body, Failure, HandleResponse, Parameters, Reply, choice, done, or_empty};
use crate::daemon::Daemon;

/// Each with the number of names that pick one: a tenant's, and then a user's.
const LEVELS: [(&str, usize); 3] = [("SYSTEM", 0), ("TENANT", 1), ("TENANT_USER", 2)];

pub fn routes() -> OpenApiRouter<Arc<Daemon>> {
    OpenApiRouter::new()
        .routes(routes!(get_dynamic_conf))
        .routes(routes!(upsert_dynamic_conf))
        .routes(routes!(delete_dynamic_conf))
}

#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct Scope {
    /// `SYSTEM`, `TENANT` or `TENANT_USER`.
    #[serde(default, deserialize_with = "or_empty")]
    #[param(required = false)]
    level: String,
    #[serde(default, deserialize_with = "or_empty")]
    #[param(required = false)]
    tenant: String,
    /// The user's.
    #[serde(default, deserialize_with = "or_empty")]
    #[param(required = false)]
    name: String,
}

impl Scope {
    fn level(self) -> Result<Level, Failure> {
        let (tenant, name) = (self.tenant, self.name);
        match choice("level", &self.level, &LEVELS)? {
            0 => Ok(Level::System),
            _ if tenant.is_empty() => Err(Failure::bad_request("this level needs a `tenant`")),
            1 => Ok(Level::Tenant(tenant)),
            _ if name.is_empty() => Err(Failure::bad_request("this level needs a user's `name`")),
            _ => Ok(Level::User { tenant, name }),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct DynamicConfigResponse {
    pub configs: Vec<DynamicConfig>,
}

#[derive(Serialize, ToSchema)]
pub struct DynamicConfig {
    pub level: &'static str,
    pub desc: Option<String>,
    pub configs: Vec<ConfigData>,
}

/// Lists the dynamic settings: all of them on a master, and on a worker those that it applies.
#[utoipa::path(get, path = "/api/v1/conf/dynamic", tag = "v1", params(Scope),
    responses((status = OK, body = DynamicConfigResponse)))]
pub async fn get_dynamic_conf(
    State(daemon): State<Arc<Daemon>>,
    Parameters(scope): Parameters<Scope>,
) -> Reply<DynamicConfigResponse> {
    let asked = (!scope.level.is_empty()).then(|| choice("level", &scope.level, &LEVELS));
    let asked = asked.transpose()?;
    let all = match (daemon.role.master(), daemon.role.member()) {
        (Some(master), _) => master.dynamic_config().await?,
        (None, member) => member.map(|one| one.dynamic_config()).unwrap_or_default(),
    };
    let passes = |own: &str, wanted: &str| own.is_empty() || wanted.is_empty() || own == wanted;
    let mut configs = Vec::new();
    for one in all.levels {
        let (names, desc) = match (one.tenant.as_str(), one.user.as_str()) {
            ("", _) => (0, None),
            (tenant, "") => (1, Some(format!("Tenant: {tenant}"))),
            (tenant, user) => (2, Some(format!("Tenant: {tenant}, User: {user}"))),
        };
        if asked.is_none_or(|asked| asked == names)
            && passes(&one.tenant, &scope.tenant)
            && passes(&one.user, &scope.name)
        {
            let values = one.values.into_iter();
            configs.push(DynamicConfig {
                level: LEVELS[names].0,
                desc,
                configs: values
                    .map(|(name, value)| ConfigData { name, value })
                    .collect(),
            });
        }
    }
    // The names of the levels happen to sort from the widest to the narrowest.
    configs.sort_by_key(|one| one.level);
    Ok(Json(DynamicConfigResponse { configs }))
}

#[derive(Deserialize, ToSchema)]
struct UpsertDynamicConfigRequest {
    #[serde(flatten)]
    scope: Scope,
    #[schema(value_type = BTreeMap<String, String>)]
    configs: BTreeMap<String, Value>,
}

/// Sets dynamic settings for the whole cluster. Only a master takes this.
#[utoipa::path(post, path = "/api/v1/conf/dynamic/upsert", tag = "v1", request_body = UpsertDynamicConfigRequest,
    responses((status = OK, body = HandleResponse)))]
async fn upsert_dynamic_conf(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<UpsertDynamicConfigRequest>,
) -> Reply<HandleResponse> {
    let keys = list(request.configs.keys());
    let values = request.configs.into_iter().map(|(key, value)| match value {
        Value::String(text) => Ok((key, text)),
        Value::Number(_) | Value::Bool(_) => Ok((key, value.to_string())),
        _ => Err(Failure::bad_request(format!("{key}: expected a text"))),
    });
    let values = values.collect::<Result<_, _>>()?;
    master(&daemon)?
        .upsert_settings(&request.scope.level()?, values)
        .await?;
    done(format!("Upserted the dynamic configs {keys}."))
}

#[derive(Deserialize, ToSchema)]
struct DeleteDynamicConfigRequest {
    #[serde(flatten)]
    scope: Scope,
    /// Their keys.
    configs: Vec<String>,
}

/// Removes dynamic settings for the whole cluster. Only a master takes this.
#[utoipa::path(post, path = "/api/v1/conf/dynamic/delete", tag = "v1", request_body = DeleteDynamicConfigRequest,
    responses((status = OK, body = HandleResponse)))]
async fn delete_dynamic_conf(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<DeleteDynamicConfigRequest>,
) -> Reply<HandleResponse> {
    let keys = list(&request.configs);
    master(&daemon)?
        .delete_settings(&request.scope.level()?, request.configs)
        .await?;
    done(format!("Deleted the dynamic configs {keys}."))
}

/// An administrator of one worker is none of the cluster.
fn master(daemon: &Daemon) -> Result<&Master, Failure> {
    let message = "the masters keep the dynamic settings: send this to one of them";
    daemon
        .role
        .master()
        .ok_or_else(|| Failure::bad_request(message))
}
