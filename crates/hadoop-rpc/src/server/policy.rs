//! Who is admitted, and as whom.

use std::net::IpAddr;

use super::sasl::{Methods, denied};
use crate::authorization::impersonation_refused;
use crate::protocol::messages::UserInformationProto;
use crate::{Authentication, Authorization, Caller, ErrorCode, RemoteException};

pub struct Policy {
    pub max_request_bytes: usize,
    pub methods: Methods,
    pub authorization: Option<Authorization>,
}

impl Policy {
    /// Joins what SASL has `proven` with what the connection context claims.
    pub fn identify(
        &self,
        proven: Option<Caller>,
        claim: UserInformationProto,
    ) -> Result<Caller, RemoteException> {
        let mut caller = proven.unwrap_or_else(|| {
            let name = claim.real_user.as_deref().unwrap_or(claim.effective_user());
            Caller::new(name.into(), Authentication::Simple)
        });
        let is_own =
            |name: &String| *name == caller.user || Some(name) == caller.principal.as_ref();
        let Some(other) = claim.effective_user.filter(|name| !is_own(name)) else {
            return Ok(caller);
        };
        let has_token = matches!(caller.authentication, Authentication::Token(_));
        if has_token || !self.must_authorize(&caller) {
            return Err(unauthorized(impersonation_refused(&caller.user, &other)));
        }
        let other = match &self.methods.kerberos {
            Some(kerberos) => kerberos.acceptor.user_of(&other).map_err(denied)?,
            None => other,
        };
        caller.real_user = Some(std::mem::replace(&mut caller.user, other));
        Ok(caller)
    }

    pub fn must_authorize(&self, caller: &Caller) -> bool {
        (self.authorization.as_ref()).is_some_and(|rules| rules.applies_to(caller))
    }

    /// Blocks.
    pub fn authorize(
        &self,
        caller: &mut Caller,
        protocol: &str,
        peer: IpAddr,
    ) -> Result<(), RemoteException> {
        if let Some(authorization) = &self.authorization {
            authorization.apply(caller, peer).map_err(unauthorized)?;
        }
        caller.check_access(protocol).map_err(unauthorized)
    }
}

fn unauthorized(message: String) -> RemoteException {
    ErrorCode::FatalUnauthorized.raise(RemoteException::AUTHORIZATION, message)
}
