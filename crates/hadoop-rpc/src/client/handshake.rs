//! From an open socket to one that is ready for calls.

use std::io;

use bytes::Bytes;
use croupier_auth::digest_md5::{self, Qop};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::error::{Error, NEEDS_KERBEROS};
use crate::credentials::{KerberosProof, Proof};
use crate::kerberos::{KerberosError, Login, layer, principal};
use crate::protocol::messages::{
    IpcConnectionContextProto, RpcRequestHeaderProto, RpcResponseHeaderProto, RpcSaslProto,
    SaslAuth, SaslState, UserInformationProto,
};
use crate::protocol::{
    AUTH_NONE, AUTH_SASL, CONTEXT_CALL_ID, HANDSHAKE_FRAME_BYTES, IPC_VERSION, Inbound, MAGIC,
    Outbound, SASL_DIGEST_URI, Wrapping, put_frame, sasl_header, take_delimited,
};
use crate::thread::on_own_thread;
use crate::{Credentials, ErrorCode, RemoteException, Token};

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A socket with the state of both directions.
pub struct Link {
    pub socket: Box<dyn Socket>,
    pub inbound: Inbound,
    pub outbound: Outbound,
}

/// What a connection is opened for.
pub struct Opening<'a> {
    pub address: &'a str,
    pub protocol: &'a str,
    pub credentials: &'a Credentials,
    pub client_id: Bytes,
    /// When to stop waiting for a ticket.
    pub ticket_deadline: Instant,
}

/// Who the server takes the client for.
enum Identity {
    Claim(String),
    Token,
    Ticket(String),
}

impl Link {
    /// Authenticates. The connection context is left to go out with the first call.
    pub async fn open(socket: Box<dyn Socket>, opening: Opening<'_>) -> Result<Self, Error> {
        let mut link = Self {
            socket,
            inbound: Inbound::default(),
            outbound: Outbound::default(),
        };
        let identity = match &opening.credentials.proof {
            Proof::Simple(user) => {
                link.greet(AUTH_NONE);
                Identity::Claim(user.clone())
            }
            Proof::Token(token, qops) => link.prove_token(token, qops).await?,
            Proof::Kerberos(proof) => link.prove_ticket(proof, &opening).await?,
        };
        let (effective_user, real_user) =
            match (identity, opening.credentials.effective_user.clone()) {
                (Identity::Claim(real), Some(effective)) => (Some(effective), Some(real)),
                (Identity::Claim(own) | Identity::Ticket(own), None) => (Some(own), None),
                (_, effective) => (effective, None),
            };
        let context = IpcConnectionContextProto {
            user_info: Some(UserInformationProto {
                effective_user,
                real_user,
            }),
            protocol: Some(opening.protocol.into()),
        };
        let header = RpcRequestHeaderProto::out_of_band(CONTEXT_CALL_ID, opening.client_id);
        let body = context.encode_length_delimited_to_vec();
        put_frame(&header, &body, link.outbound.frames());
        Ok(link)
    }

    fn greet(&mut self, auth: u8) {
        let header = MAGIC.iter().copied().chain([IPC_VERSION, 0, auth]);
        self.outbound.frames().extend(header);
    }

    async fn negotiate(&mut self) -> Result<RpcSaslProto, Error> {
        self.greet(AUTH_SASL);
        let negotiate = RpcSaslProto::new(SaslState::Negotiate, None, Vec::new());
        self.exchange(negotiate).await
    }

    async fn prove_token(&mut self, token: &Token, qops: &[Qop]) -> Result<Identity, Error> {
        let offers = self.negotiate().await?.auths;
        let Some(offer) = offers.iter().find(|offer| offer.is_token()) else {
            let has_kerberos = offers.iter().any(SaslAuth::is_kerberos);
            let hint = if has_kerberos { NEEDS_KERBEROS } else { "" };
            return Err(refused(format!(
                "the server does not offer TOKEN with DIGEST-MD5{hint}"
            )));
        };
        let (user, password) = (&token.sasl_user, &token.sasl_password);
        let (exchange, response) =
            digest_md5::Client::respond(offer.challenge(), user, password, SASL_DIGEST_URI, qops)
                .map_err(refused)?;
        let success = self.exchange(offer.initiate(response)).await?;
        let protection = exchange.finish(success.token()).map_err(refused)?;
        self.protect(protection.map(Wrapping::from));
        Ok(Identity::Token)
    }

    async fn prove_ticket(
        &mut self,
        proof: &KerberosProof,
        opening: &Opening<'_>,
    ) -> Result<Identity, Error> {
        let answer = self.negotiate().await?;
        let Some(offer) = answer.auths.iter().find(|offer| offer.is_kerberos()) else {
            return self.fall_back(proof, &answer, opening).await;
        };
        let (expected, address) = (proof.server.clone(), opening.address.to_owned());
        let claim = offer.clone();
        let initiating = with_login(&proof.login, opening, move |login| {
            let (service, host) = (claim.protocol(), claim.server_id());
            login.initiate(&principal::of_server(&expected, &address, service, host)?)
        });
        let (initiated, token) = initiating.await?;
        let own = initiated.principal.clone();

        let challenge = self.exchange(offer.initiate(token)).await;
        let reply = token_of(challenge.map_err(ticket_refused)?, SaslState::Challenge)?;
        let confirming = on_own_thread(move || initiated.confirm(&reply));
        let mut context = confirming.await.map_err(KerberosError::other)??;

        let levels = self.respond(Vec::new(), SaslState::Challenge).await?;
        let levels = layer::verify(&mut context, &levels)?;
        let protection = layer::choose(&levels, &proof.protections).map_err(refused)?;
        let choice = layer::sign(&mut context, &layer::encode(&[protection]))?;
        self.respond(choice, SaslState::Success).await?;
        self.protect(layer::wrapping(context, protection));
        Ok(Identity::Ticket(own))
    }

    async fn fall_back(
        &mut self,
        proof: &KerberosProof,
        answer: &RpcSaslProto,
        opening: &Opening<'_>,
    ) -> Result<Identity, Error> {
        check_fall_back(proof, answer)?;
        if !answer.is(SaslState::Success) {
            self.send(SaslAuth::simple().initiate(Vec::new()));
        }
        let principal = with_login(&proof.login, opening, Login::check).await?;
        Ok(Identity::Claim(principal))
    }

    fn protect(&mut self, wrapping: Option<Wrapping>) {
        if let Some(Wrapping { wrapper, unwrapper }) = wrapping {
            self.inbound.protect(unwrapper);
            self.outbound.protect_requests(wrapper);
        }
    }

    async fn respond(&mut self, token: Vec<u8>, expected: SaslState) -> Result<Bytes, Error> {
        let response = RpcSaslProto::new(SaslState::Response, Some(token), Vec::new());
        token_of(self.exchange(response).await?, expected)
    }

    fn send(&mut self, message: RpcSaslProto) {
        let body = message.encode_length_delimited_to_vec();
        put_frame(&sasl_header(), &body, self.outbound.frames());
    }

    async fn exchange(&mut self, message: RpcSaslProto) -> Result<RpcSaslProto, Error> {
        self.send(message);
        write_out(&mut self.socket, &mut self.outbound).await?;
        read_sasl(&mut self.socket, &mut self.inbound).await
    }
}

pub async fn read_sasl(
    socket: &mut (impl AsyncRead + Unpin),
    inbound: &mut Inbound,
) -> Result<RpcSaslProto, Error> {
    let (header, mut body) = read_reply(socket, inbound, HANDSHAKE_FRAME_BYTES).await?;
    header.into_result().map_err(|mut refusal| {
        // A server that has proved nothing yet must not seem to have run a call.
        if refusal.code.is_some() && !refusal.is_fatal() {
            refusal.code = Some(ErrorCode::FatalUnauthorized);
        }
        Error::Remote(refusal)
    })?;
    Ok(take_delimited(&mut body)?)
}

/// Takes an `answer` that offers no KERBEROS. A server that has only SIMPLE answers SUCCESS at once.
pub fn check_fall_back(proof: &KerberosProof, answer: &RpcSaslProto) -> Result<(), Error> {
    if !answer.is(SaslState::Success) && !answer.auths.contains(&SaslAuth::simple()) {
        return Err(refused("the server does not offer KERBEROS"));
    }
    if !proof.may_fall_back {
        return Err(refused(
            "the server offers SIMPLE and no KERBEROS, and \
             ipc.client.fallback-to-simple-auth-allowed is off",
        ));
    }
    Ok(())
}

/// A KDC that drops packets takes the library longer to give up than a connection has.
async fn with_login<T: Send + 'static>(
    login: &Login,
    opening: &Opening<'_>,
    work: impl FnOnce(&Login) -> Result<T, KerberosError> + Send + 'static,
) -> Result<T, KerberosError> {
    let outcome = timeout_at(opening.ticket_deadline, login.run(work)).await;
    outcome.unwrap_or_else(|_| {
        let text = format!("no ticket for {} came in time", opening.address);
        Err(KerberosError::UnreachableKdc(text))
    })
}

fn token_of(message: RpcSaslProto, expected: SaslState) -> Result<Bytes, Error> {
    match message.is(expected) {
        true => Ok(message.token.unwrap_or_default()),
        false => Err(refused("the server skips a step of SASL GSSAPI")),
    }
}

/// Hadoop's server says no more than "GSS initiate failed".
fn ticket_refused(error: Error) -> Error {
    match error {
        Error::Remote(refusal) if refusal.class == RemoteException::SASL => {
            let said = refusal.message.lines().next().unwrap_or_default();
            let hint = match said == "GSS initiate failed" {
                true => {
                    " (its log says why; clock skew and an outdated keytab are the usual causes)"
                }
                false => "",
            };
            KerberosError::Refused(format!("{said}{hint}")).into()
        }
        other => other,
    }
}

pub fn refused(cause: impl ToString) -> Error {
    Error::Authentication(cause.to_string())
}

pub async fn write_out(
    socket: &mut (impl AsyncWrite + Unpin),
    outbound: &mut Outbound,
) -> Result<(), Error> {
    while let chunk @ [_, ..] = outbound.chunk()? {
        socket.write_all(chunk).await.map_err(Error::disconnected)?;
        let written = chunk.len();
        outbound.advance(written);
    }
    socket.flush().await.map_err(Error::disconnected)
}

pub async fn read_reply(
    socket: &mut (impl AsyncRead + Unpin),
    inbound: &mut Inbound,
    limit: usize,
) -> Result<(RpcResponseHeaderProto, Bytes), Error> {
    loop {
        if let Some(mut frame) = inbound.next_frame(limit)? {
            return Ok((take_delimited(&mut frame)?, frame));
        }
        let read = socket.read_buf(inbound.buffer()).await;
        if read.map_err(Error::disconnected)? == 0 {
            return Err(Error::disconnected(io::ErrorKind::UnexpectedEof));
        }
    }
}
