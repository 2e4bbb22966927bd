//! A master's routes for its group. Celeborn names those that change it after its library, Ratis.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use croupier_celeborn::master::{Master, peers};
use croupier_celeborn::protocol::format_address;
use croupier_raft::{MAX_MEMBERS, MemberStatus, Peer, Position, Profile, Role};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::format::list;
use super::wire::{Body, Failure, HandleResponse, Reply, done};

pub const SINGLE: &str = "HA is not enabled";

pub fn routes() -> OpenApiRouter<Master> {
    let lacking = [
        ("election/pause", "elections cannot be paused"),
        ("election/resume", "elections cannot be paused"),
        (
            "peer/set_priority",
            "masters have no priorities: use election/transfer",
        ),
        (
            "snapshot/create",
            "a master's records are always on its disk, and its log trims itself",
        ),
        (
            "local/raft_meta_conf",
            "there is no such file: use peer/add and peer/remove",
        ),
    ];
    let served = OpenApiRouter::new()
        .routes(routes!(get_master_group_info))
        .routes(routes!(transfer_ratis_leader))
        .routes(routes!(step_down_ratis_leader))
        .routes(routes!(add_ratis_peer))
        .routes(routes!(remove_ratis_peer));
    lacking.into_iter().fold(served, |routes, (path, reason)| {
        let refuse = async move || Failure::new(StatusCode::NOT_IMPLEMENTED, reason);
        routes.route(&format!("/api/v1/ratis/{path}"), axum::routing::any(refuse))
    })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MasterInfoResponse {
    pub group_id: String,
    pub leader: Option<MasterLeader>,
    pub master_commit_info: Vec<MasterCommitData>,
    /// Of the master that answers.
    log_info: RatisLogInfo,
}

#[derive(Serialize, ToSchema)]
pub struct MasterLeader {
    pub id: String,
    pub address: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MasterCommitData {
    /// -1 if it is not known.
    pub commit_index: i64,
    pub id: String,
    /// That of its Raft port.
    pub address: String,
    pub client_address: String,
    /// `FOLLOWER` for a master that votes, and `LISTENER` for one that is catching up.
    pub start_up_role: &'static str,
    priority: i32,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RatisLogInfo {
    last_snapshot: RatisLogTermIndex,
    applied: RatisLogTermIndex,
    committed: RatisLogTermIndex,
    last_entry: RatisLogTermIndex,
}

#[derive(Serialize, ToSchema)]
struct RatisLogTermIndex {
    term: u64,
    index: u64,
}

impl From<Position> for RatisLogTermIndex {
    fn from(Position { term, index }: Position) -> Self {
        Self { term, index }
    }
}

/// Lists the masters of a group.
#[utoipa::path(get, path = "/api/v1/masters", tag = "v1", responses((status = OK, body = MasterInfoResponse)))]
async fn get_master_group_info(State(master): State<Master>) -> Reply<MasterInfoResponse> {
    (describe(&master).await.map(Json)).ok_or_else(|| Failure::bad_request(SINGLE))
}

/// `None` for a single master.
pub async fn describe(master: &Master) -> Option<MasterInfoResponse> {
    let (members, progress) = (members(master).await.ok()?, master.group().progress());
    let leader = members.iter().find(|(_, one)| one.role() == Role::Leader);
    let id = progress.group;
    Some(MasterInfoResponse {
        group_id: format!(
            "00000000-0000-0000-{:04x}-{:012x}",
            id >> 48,
            id << 16 >> 16
        ),
        leader: leader.map(|(profile, _)| MasterLeader {
            id: profile.name.clone(),
            address: profile.raft_address.clone(),
        }),
        master_commit_info: Vec::from_iter(members.into_iter().map(|(profile, one)| {
            MasterCommitData {
                commit_index: (one.lag).map_or(-1, |lag| {
                    progress.committed.index.saturating_sub(lag) as i64
                }),
                id: profile.name,
                address: profile.raft_address,
                client_address: profile.address,
                start_up_role: match one.role() {
                    Role::Learner => "LISTENER",
                    _ => "FOLLOWER",
                },
                priority: 0,
            }
        })),
        log_info: RatisLogInfo {
            last_snapshot: progress.checkpoint.into(),
            applied: progress.applied.into(),
            committed: progress.committed.into(),
            last_entry: progress.last.into(),
        },
    })
}

async fn members(master: &Master) -> Result<Vec<(Profile, MemberStatus)>, Failure> {
    let members = master.group().members().await.into_iter();
    let members = Vec::from_iter(members.map(|one| (one.profile.clone().unwrap_or_default(), one)));
    match &members[..] {
        [(only, _)] if only.raft_address.is_empty() => Err(Failure::bad_request(SINGLE)),
        _ => Ok(members),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RatisElectionTransferRequest {
    /// That of its Raft port.
    peer_address: String,
}

/// Has the named master lead.
#[utoipa::path(post, path = "/api/v1/ratis/election/transfer", tag = "v1",
    request_body = RatisElectionTransferRequest, responses((status = OK, body = HandleResponse)))]
async fn transfer_ratis_leader(
    State(master): State<Master>,
    Body(request): Body<RatisElectionTransferRequest>,
) -> Reply<HandleResponse> {
    let (address, members) = (request.peer_address, members(&master).await?);
    let found = members.iter().find(|(one, _)| one.raft_address == address);
    let unknown = || Failure::bad_request(format!("no master has the address {address:?}"));
    master
        .group()
        .hand_over(Some(&found.ok_or_else(unknown)?.0.name))
        .await?;
    done(format!("Successfully transferred leadership to {address}."))
}

/// Has the follower that is least behind lead.
#[utoipa::path(post, path = "/api/v1/ratis/election/step_down", tag = "v1",
    responses((status = OK, body = HandleResponse)))]
async fn step_down_ratis_leader(State(master): State<Master>) -> Reply<HandleResponse> {
    members(&master).await?;
    master.group().hand_over(None).await?;
    done("Successfully stepped down.")
}

#[derive(Deserialize, ToSchema)]
struct RatisPeersRequest {
    peers: Vec<RatisPeer>,
}

#[derive(Deserialize, ToSchema)]
struct RatisPeer {
    id: String,
    /// That of its Raft port.
    address: String,
}

impl RatisPeersRequest {
    fn checked(self) -> Result<Vec<Peer>, Failure> {
        if !(1..=MAX_MEMBERS).contains(&self.peers.len()) {
            return Err(Failure::bad_request(format!(
                "peers: expected 1 to {MAX_MEMBERS}"
            )));
        }
        let check = |RatisPeer { id, address }| {
            peers::check_id(&id).map_err(Failure::bad_request)?;
            let address = peers::raft_address(&address).map_err(Failure::bad_request)?;
            Ok(Peer {
                name: id,
                raft_address: format_address(&address),
            })
        };
        self.peers.into_iter().map(check).collect()
    }
}

/// Lets masters join. Each does so when it starts with a list of peers that includes it.
#[utoipa::path(post, path = "/api/v1/ratis/peer/add", tag = "v1", request_body = RatisPeersRequest,
    responses((status = OK, body = HandleResponse)))]
async fn add_ratis_peer(
    State(master): State<Master>,
    Body(request): Body<RatisPeersRequest>,
) -> Reply<HandleResponse> {
    members(&master).await?;
    let peers = request.checked()?;
    let names = list(peers.iter().map(|peer| &peer.name));
    for peer in peers {
        master.group().add(peer).await?;
    }
    done(format!("Successfully added peers {names}."))
}

/// Takes masters out of the group. One that runs stops.
#[utoipa::path(post, path = "/api/v1/ratis/peer/remove", tag = "v1", request_body = RatisPeersRequest,
    responses((status = OK, body = HandleResponse)))]
async fn remove_ratis_peer(
    State(master): State<Master>,
    Body(request): Body<RatisPeersRequest>,
) -> Reply<HandleResponse> {
    let (members, peers) = (members(&master).await?, request.checked()?);
    for Peer { name, raft_address } in &peers {
        if (members.iter()).any(|(one, _)| one.name == *name && one.raft_address != *raft_address) {
            return Err(Failure::bad_request(format!(
                "master {name} is not at {raft_address}"
            )));
        }
    }
    for peer in &peers {
        master.group().remove(&peer.name).await?;
    }
    done(format!(
        "Successfully removed peers {}.",
        list(peers.iter().map(|peer| &peer.name))
    ))
}
