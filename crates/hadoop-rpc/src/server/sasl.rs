//! The server's side of the SASL exchange.

use base64::prelude::{BASE64_STANDARD, Engine};
use croupier_auth::AuthError;
use croupier_auth::digest_md5::{self, Qop};

use crate::kerberos::{Accepted, Acceptor, KerberosError, layer};
use crate::protocol::messages::{RpcSaslProto, SaslAuth, SaslState};
use crate::protocol::{SASL_DIGEST_URI, SASL_REALM, Wrapping};
use crate::{Authentication, Caller, ErrorCode, Protection, RemoteException, TokenOwner};

const INVALID_TOKEN: &str = "org.apache.hadoop.security.token.SecretManager$InvalidToken";

type OwnerOf = dyn Fn(&[u8]) -> Option<TokenOwner> + Send + Sync;
type Outcome = Result<Progress, RemoteException>;

/// The ways to authenticate that a server offers.
#[derive(Default)]
pub struct Methods {
    pub tokens: Option<Tokens>,
    pub kerberos: Option<Kerberos>,
    pub simple_beside_others: bool,
}

pub struct Tokens {
    pub qops: Vec<Qop>,
    pub owner_of: Box<OwnerOf>,
}

#[derive(Clone)]
pub struct Kerberos {
    pub protections: Vec<Protection>,
    pub acceptor: Acceptor,
}

/// What the client has to send next.
pub enum Due {
    Negotiate,
    Initiate(Option<digest_md5::Server>),
    /// An empty response to the server's proof.
    Acknowledgement(Accepted),
    ChoiceOfProtection(Accepted),
}

pub enum Progress {
    Reply(RpcSaslProto, Due),
    /// To go on takes this, which reads files.
    Blocking(Box<dyn FnOnce() -> Outcome + Send>),
    Done {
        /// `None` for SIMPLE.
        caller: Option<Caller>,
        reply: Option<RpcSaslProto>,
        wrapping: Option<Wrapping>,
    },
}

impl Methods {
    /// Whether any caller can prove who it is.
    pub fn can_authenticate(&self) -> bool {
        self.tokens.is_some() || self.kerberos.is_some()
    }

    pub fn check_simple(&self) -> Result<(), RemoteException> {
        let available = match (&self.tokens, &self.kerberos) {
            _ if self.simple_beside_others => return Ok(()),
            (None, None) => return Ok(()),
            (Some(_), None) => "TOKEN",
            (None, Some(_)) => "KERBEROS",
            (Some(_), Some(_)) => "TOKEN, KERBEROS",
        };
        Err(denied(format!(
            "SIMPLE authentication is not enabled.  Available:[{available}]"
        )))
    }

    pub fn answer(&self, due: Due, message: RpcSaslProto) -> Outcome {
        let is_response = message.is(SaslState::Response);
        match (due, &self.kerberos, &message.auths[..]) {
            (Due::Negotiate, ..) if message.is(SaslState::Negotiate) => self.offer(),
            (Due::Initiate(digest), _, [choice]) if message.is(SaslState::Initiate) => {
                self.initiate(digest, choice, message.token())
            }
            (Due::Acknowledgement(client), Some(kerberos), _) if is_response => {
                kerberos.offer_protections(client)
            }
            (Due::ChoiceOfProtection(client), Some(kerberos), _) if is_response => {
                kerberos.finish(client, message.token())
            }
            _ => Err(ErrorCode::FatalInvalidHeader
                .raise(RemoteException::RPC_SERVER, "Unexpected SASL message")),
        }
    }

    /// A client takes the first offer that it can use.
    fn offer(&self) -> Outcome {
        if !self.can_authenticate() {
            return Ok(success(None, None, None));
        }
        let begin = |Tokens { qops, .. }: &Tokens| {
            digest_md5::Server::new(SASL_REALM, SASL_DIGEST_URI, qops).map_err(sasl_failure)
        };
        let digest = self.tokens.as_ref().map(begin).transpose()?;
        let offers = [
            (digest.as_ref()).map(|digest| SaslAuth::token(Some(digest.challenge()))),
            (self.kerberos.as_ref()).map(|kerberos| kerberos.acceptor.offer.clone()),
            self.simple_beside_others.then(SaslAuth::simple),
        ];
        let offers = offers.into_iter().flatten().collect();
        let reply = RpcSaslProto::new(SaslState::Negotiate, None, offers);
        Ok(Progress::Reply(reply, Due::Initiate(digest)))
    }

    fn initiate(
        &self,
        digest: Option<digest_md5::Server>,
        choice: &SaslAuth,
        token: &[u8],
    ) -> Outcome {
        match (self.tokens.as_ref().zip(digest), &self.kerberos) {
            _ if *choice == SaslAuth::simple() => self.check_simple().map(|()| Progress::Done {
                caller: None,
                reply: None,
                wrapping: None,
            }),
            (Some((tokens, digest)), _) if choice.is_token() => tokens.verify(digest, token),
            (_, Some(kerberos)) if choice.is_kerberos() => {
                let (kerberos, token) = (kerberos.clone(), token.to_vec());
                Ok(Progress::Blocking(Box::new(move || {
                    kerberos.accept(&token)
                })))
            }
            _ => Err(denied("The chosen authentication was not offered")),
        }
    }
}

impl Tokens {
    fn verify(&self, digest: digest_md5::Server, response: &[u8]) -> Outcome {
        let mut user = String::new();
        let password_of = |sasl_user: &str| {
            let owner = (self.owner_of)(&BASE64_STANDARD.decode(sasl_user).ok()?)?;
            user = owner.user;
            Some(owner.sasl_password)
        };
        let accepted = (digest.verify(response, password_of)).map_err(|cause| match cause {
            AuthError::UnknownIdentity => ErrorCode::FatalUnauthorized.raise(INVALID_TOKEN, cause),
            _ => sasl_failure(cause),
        })?;
        let authentication = Authentication::Token(Protection::from_qop(accepted.qop));
        let (caller, wrapping) = (Caller::new(user, authentication), accepted.protection);
        let wrapping = wrapping.map(Wrapping::from);
        Ok(success(Some(caller), Some(accepted.reply), wrapping))
    }
}

impl Kerberos {
    fn accept(&self, token: &[u8]) -> Outcome {
        let mut client = self.acceptor.accept(token).map_err(ticket_refused)?;
        if client.reply.is_empty() {
            return self.offer_protections(client);
        }
        let reply = challenge(std::mem::take(&mut client.reply));
        Ok(Progress::Reply(reply, Due::Acknowledgement(client)))
    }

    fn offer_protections(&self, mut client: Accepted) -> Outcome {
        let offer = layer::sign(&mut client.context, &layer::encode(&self.protections));
        let reply = challenge(offer.map_err(sasl_failure)?);
        Ok(Progress::Reply(reply, Due::ChoiceOfProtection(client)))
    }

    fn finish(&self, mut client: Accepted, token: &[u8]) -> Outcome {
        let choice = layer::verify(&mut client.context, token).map_err(sasl_failure)?;
        let protection = layer::read_choice(&choice, &self.protections, &client.principal);
        let protection = protection.map_err(sasl_failure)?;
        let user = self.acceptor.user_of(&client.principal).map_err(denied)?;
        let mut caller = Caller::new(user, Authentication::Kerberos(protection));
        caller.principal = Some(client.principal);
        let wrapping = layer::wrapping(client.context, protection);
        Ok(success(Some(caller), None, wrapping))
    }
}

fn challenge(token: Vec<u8>) -> RpcSaslProto {
    RpcSaslProto::new(SaslState::Challenge, Some(token), Vec::new())
}

fn success(caller: Option<Caller>, token: Option<Vec<u8>>, wrapping: Option<Wrapping>) -> Progress {
    Progress::Done {
        caller,
        reply: Some(RpcSaslProto::new(SaslState::Success, token, Vec::new())),
        wrapping,
    }
}

/// A fault of the server's own is for its operator, and none of a stranger's business.
fn ticket_refused(cause: KerberosError) -> RemoteException {
    if let KerberosError::UnreadableKeytab(_) = cause {
        tracing::warn!("cannot check a Kerberos ticket: {cause}");
        return sasl_failure("the server cannot read its keytab");
    }
    sasl_failure(cause)
}

fn sasl_failure(cause: impl ToString) -> RemoteException {
    ErrorCode::FatalUnauthorized.raise(RemoteException::SASL, cause)
}

pub fn denied(message: impl ToString) -> RemoteException {
    ErrorCode::FatalUnauthorized.raise(RemoteException::ACCESS_CONTROL, message)
}
