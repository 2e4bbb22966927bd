//! An application's registration and DIGEST-MD5, on a connection that is trusted with nothing yet.

use base64::prelude::{BASE64_STANDARD, Engine};
use croupier_auth::digest_md5::{Client, Qop, Server};
use croupier_auth::{AuthError, Secret};
use croupier_net::admission::{Cause, Failure, Refusal};
use croupier_net::{Closed, Link};

use super::{CLUSTER_USER, Caller};
use crate::protocol::pb::{self, AuthType};
use crate::protocol::{Bare, DecodeError, Header, Prefix, Typed, check_app_id};
use crate::rpc;

const ANONYMOUS: &str = "ANONYMOUS";
const DIGEST_MD5: &str = "DIGEST-MD5";
const REALM: &str = "default";
const DIGEST_URI: &str = "null/default";
const QOPS: &[Qop] = &[Qop::Authentication];
/// RFC 2831 keeps a response under this.
const MAX_FRAME_BYTES: usize = 4096;
/// A handshake record, and the major version of every TLS.
const TLS_HELLO: [u8; 2] = [0x16, 3];

/// Where a port finds the secrets of those who may use it.
pub(crate) trait Secrets: Sync {
    /// The secret that is at hand.
    fn known(&self, app_id: &str) -> Option<Secret>;

    /// Asks elsewhere, when the one at hand is missing or not the client's.
    fn look_up(&self, _app_id: &str) -> impl Future<Output = Option<Secret>> + Send {
        async { None }
    }

    /// Takes a new application's secret, or says why not.
    fn register(
        &self,
        _app_id: &str,
        _secret: Secret,
    ) -> impl Future<Output = Result<(), String>> + Send {
        async { Err("applications register on the master's own port".to_owned()) }
    }
}

enum Stage {
    New,
    Greeted,
    MayRegister,
    Challenged(Server),
    Admitted(Caller),
}

/// Returns the application whose secret the client has.
pub(super) async fn accept(link: &mut Link, secrets: &impl Secrets) -> Result<Caller, Failure> {
    let mut stage = Stage::New;
    loop {
        let (id, body) = next_request(link).await?;
        let (next, reply) =
            (advance(stage, &body, secrets).await).map_err(|refusal| refuse(link, id, refusal))?;
        link.send_bytes(Header::RpcResponse { id }.frame(&reply));
        match next {
            Stage::Admitted(caller) => return Ok(caller),
            next => stage = next,
        }
    }
}

async fn advance(
    stage: Stage,
    body: &[u8],
    secrets: &impl Secrets,
) -> Result<(Stage, Vec<u8>), Refusal> {
    let message = Bare::decode(body).map_err(|_| not_authenticated())?;
    let sasl = message.parse::<pb::SaslRequest>().ok();
    Ok(match (stage, sasl) {
        (Stage::New, None) if message.kind == pb::AuthenticationInitiationRequest::TYPE => {
            (Stage::Greeted, mechanisms().to_bare().encode())
        }
        (Stage::Greeted, Some(sasl)) if sasl.method == ANONYMOUS => (Stage::MayRegister, vec![]),
        (Stage::MayRegister, None) => {
            let pb::RegisterApplicationRequest { id, secret } =
                message.parse().map_err(Refusal::bad_handshake)?;
            check_app_id(&id).map_err(Refusal::bad_handshake)?;
            if secret.is_empty() {
                return Err(Refusal::bad_handshake("the secret is empty").of(&id));
            }
            let secret = Secret::from(secret);
            let caller = Caller::holding(&id, &secret);
            (secrets.register(&id, secret).await)
                .map_err(|why| Refusal::new(Cause::NotAuthorized, why).of(&id))?;
            let reply = pb::RegisterApplicationResponse { status: true };
            (Stage::Admitted(caller), reply.to_bare().encode())
        }
        (Stage::New, Some(sasl)) if sasl.method == DIGEST_MD5 => {
            let server = Server::new(REALM, DIGEST_URI, QOPS)?;
            let challenge = server.challenge();
            (Stage::Challenged(server), challenge)
        }
        (Stage::Challenged(server), Some(sasl)) => {
            let (caller, proof) = verify(server, &sasl.payload, secrets).await?;
            (Stage::Admitted(caller), proof)
        }
        (Stage::New, None) => return Err(not_authenticated()),
        _ => return Err(Refusal::bad_handshake("the handshake is out of order")),
    })
}

async fn verify(
    server: Server,
    response: &[u8],
    secrets: &impl Secrets,
) -> Result<(Caller, Vec<u8>), Refusal> {
    let user = BASE64_STANDARD.decode(Server::user_of(response)?).ok();
    let app_id = (user.and_then(|bytes| String::from_utf8(bytes).ok()))
        .filter(|app_id| check_app_id(app_id).is_ok())
        .ok_or_else(|| Refusal::bad_handshake(DecodeError::Invalid("application id")))?;
    let check = |secret: Option<Secret>| {
        let accepted = (server.clone()).verify(response, |_| secret.as_ref().map(password))?;
        let secret = secret.ok_or(AuthError::UnknownIdentity)?;
        Ok((Caller::holding(&app_id, &secret), accepted.reply))
    };
    let mut outcome = check(secrets.known(&app_id));
    if let Err(AuthError::UnknownIdentity | AuthError::WrongSecret) = outcome
        && let Some(secret) = secrets.look_up(&app_id).await
    {
        outcome = check(Some(secret));
    }
    outcome.map_err(|error| match error {
        AuthError::UnknownIdentity if app_id == CLUSTER_USER => not_for_workers(),
        error => Refusal::from(error).of(&app_id),
    })
}

/// The client's side of DIGEST-MD5.
pub async fn prove(link: &mut Link, app_id: &str, secret: &Secret) -> Result<(), Closed> {
    let step = |payload| {
        let request = pb::SaslRequest {
            method: DIGEST_MD5.to_owned(),
            auth_type: AuthType::Connection.into(),
            payload,
        };
        request.to_bare().encode()
    };
    let challenge = rpc::call(link, &step(Vec::new()), MAX_FRAME_BYTES).await?;
    let user = BASE64_STANDARD.encode(app_id);
    let (client, response) =
        Client::respond(&challenge, &user, &password(secret), DIGEST_URI, QOPS)?;
    client.finish(&rpc::call(link, &step(response), MAX_FRAME_BYTES).await?)?;
    Ok(())
}

fn password(secret: &Secret) -> Secret {
    BASE64_STANDARD.encode(secret.expose()).into()
}

fn mechanisms() -> pb::AuthenticationInitiationResponse {
    let mechanism = |name: &str, purpose: AuthType| pb::SaslMechanism {
        mechanism: name.to_owned(),
        auth_types: vec![purpose.into()],
    };
    pb::AuthenticationInitiationResponse {
        version: "1.0".to_owned(),
        auth_enabled: true,
        mechanisms: vec![
            mechanism(ANONYMOUS, AuthType::Client),
            mechanism(DIGEST_MD5, AuthType::Connection),
        ],
    }
}

async fn next_request(link: &mut Link) -> Result<(i64, Vec<u8>), Failure> {
    link.fill(Prefix::LEN).await?;
    if link.input().starts_with(&TLS_HELLO) {
        let detail = "the client speaks TLS, and celeborn.ssl.enabled is off for this port";
        return Err(Refusal::new(Cause::Settings, detail).into());
    }
    let prefix = Prefix::decode(link.input()).map_err(Refusal::bad_handshake)?;
    if prefix.body_start() > MAX_FRAME_BYTES {
        return Err(not_authenticated().into());
    }
    link.fill(prefix.body_start()).await?;
    let header = Header::decode(prefix.kind, &link.input()[Prefix::LEN..prefix.body_start()]);
    match header.map_err(Refusal::bad_handshake)? {
        Header::RpcRequest { id } if prefix.frame_len() <= MAX_FRAME_BYTES => {
            link.fill(prefix.frame_len()).await?;
            let body = link.input()[prefix.body_start()..prefix.frame_len()].to_vec();
            link.consume(prefix.frame_len());
            Ok((id, body))
        }
        Header::RpcRequest { id }
        | Header::PushData { id, .. }
        | Header::PushMergedData { id, .. } => Err(refuse(link, id, not_authenticated())),
        _ => Err(not_authenticated().into()),
    }
}

fn refuse(link: &mut Link, id: i64, refusal: Refusal) -> Failure {
    let error = &refusal.to_string();
    link.send_bytes(Header::RpcFailure { id, error }.frame(&[]));
    refusal.into()
}

fn not_authenticated() -> Refusal {
    let detail = "this port needs authentication: celeborn.auth.enabled in an application, \
                  croupier.cluster.secretFile in a worker";
    Refusal::new(Cause::Settings, detail)
}

fn not_for_workers() -> Refusal {
    let detail = "this port is for applications: a worker joins at the master's internal port \
                  (celeborn.master.internal.port, by default 8097)";
    Refusal::new(Cause::Settings, detail)
}
