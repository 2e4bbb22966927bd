//! The server's side of a declared protocol.

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;

use super::engines::Invocation;
use super::{Carries, Protocol};
use crate::writable::{Object, Position, ProtocolSignature};
use crate::{Authentication, Caller, Context, Engine, ErrorCode, RemoteException, WireError};

pub type Answer = Pin<Box<dyn Future<Output = Result<Bytes, RemoteException>> + Send>>;
type Invoke = dyn Fn(&Context, Bytes) -> Result<Answer, WireError> + Send + Sync;

/// An implementation of one protocol, ready for a [`Router`](crate::Router).
/// The `into_service` method of a trait declared with [`protocol!`](crate::protocol!) makes it.
#[must_use]
pub struct Service {
    pub(super) protocol: Protocol,
    name: Arc<str>,
    methods: Vec<Method>,
    admits: Admits,
}

#[derive(Clone, Copy)]
enum Admits {
    Anyone,
    Proven,
    Tokens,
}

struct Method {
    name: &'static str,
    parameters: usize,
    invoke: Box<Invoke>,
}

impl Service {
    /// Refuses callers without a token with an `AccessControlException`.
    pub fn require_token(mut self) -> Self {
        self.admits = Admits::Tokens;
        self
    }

    /// Refuses callers with neither a token nor a ticket with an `AccessControlException`.
    pub fn require_authentication(mut self) -> Self {
        self.admits = Admits::Proven;
        self
    }

    #[doc(hidden)]
    pub fn new(protocol: Protocol) -> Self {
        let mut service = Self {
            name: protocol.name.into(),
            protocol,
            methods: Vec::new(),
            admits: Admits::Anyone,
        };
        if service.protocol.engine == Engine::Writable {
            service.add_versioned_protocol();
        }
        service
    }

    /// `invoke` takes the parameters and returns the running method.
    #[doc(hidden)]
    pub fn add_method<E, T, Running>(
        &mut self,
        _engine: E,
        name: &'static str,
        parameters: usize,
        invoke: impl Fn(&Context, &mut Bytes) -> Result<Running, WireError> + Send + Sync + 'static,
    ) where
        E: Carries<T>,
        Running: Future<Output = Result<T, RemoteException>> + Send + 'static,
    {
        let invoke = Box::new(move |context: &Context, mut body: Bytes| {
            let running = invoke(context, &mut body)?;
            Ok(Box::pin(async move {
                let mut reply = Vec::new();
                E::put(&running.await?, Position::Result, &mut reply).map_err(|cause| {
                    ErrorCode::SerializingResponse.raise(RemoteException::RPC_SERVER, cause)
                })?;
                Ok(reply.into())
            }) as Answer)
        });
        self.methods.push(Method {
            name,
            parameters,
            invoke,
        });
    }

    fn add_versioned_protocol(&mut self) {
        let protocol = self.protocol.clone();
        let version = protocol.version.cast_signed();
        self.add_method(super::Writable, "getProtocolVersion", 2, move |_, _| {
            Ok(ready(Ok(version)))
        });
        self.add_method(
            super::Writable,
            "getProtocolSignature",
            3,
            move |_, body| {
                let _protocol_and_version = (String::read_object(body)?, i64::read_object(body)?);
                let differs = i32::read_object(body)? != protocol.method_set_hash;
                let methods = differs.then(|| protocol.fingerprints.clone());
                Ok(ready(Ok(ProtocolSignature { version, methods })))
            },
        );
    }

    /// A connection may carry other protocols than its own, so each call is checked.
    fn admit(&self, caller: &Caller) -> Result<(), RemoteException> {
        let protocol = self.protocol.name;
        let needed = match (self.admits, caller.authentication) {
            (Admits::Tokens, Authentication::Simple | Authentication::Kerberos(_)) => "TOKEN",
            (Admits::Proven, Authentication::Simple) => "TOKEN or KERBEROS",
            _ => {
                let refusal =
                    |message| RemoteException::new(RemoteException::AUTHORIZATION, message);
                return caller.check_access(protocol).map_err(refusal);
            }
        };
        let message = format!("Protocol {protocol} needs {needed} authentication");
        Err(RemoteException::new(
            RemoteException::ACCESS_CONTROL,
            message,
        ))
    }

    pub(super) fn start(
        &self,
        invocation: &Invocation,
        mut context: Context,
        body: Bytes,
    ) -> Result<Answer, RemoteException> {
        let (protocol, engine) = (self.protocol.name, self.protocol.engine);
        self.admit(&context.caller)?;
        context.protocol = self.name.clone();
        let overloads = self.methods.iter().filter(|method| {
            invocation.method == method.name && invocation.parameters == method.parameters
        });
        let mut mismatch = String::new();
        for method in overloads {
            match (method.invoke)(&context, body.clone()) {
                Ok(answer) => return Ok(answer),
                Err(cause @ WireError::Class { .. }) => mismatch = format!(": {cause}"),
                Err(cause) if engine == Engine::Writable => return Err(undecodable(cause)),
                Err(cause) => {
                    let class =
                        "org.apache.hadoop.thirdparty.protobuf.InvalidProtocolBufferException";
                    return Err(RemoteException::new(class, cause));
                }
            }
        }
        let method = String::from_utf8_lossy(&invocation.method);
        Err(if engine == Engine::Protobuf {
            ErrorCode::NoSuchMethod.raise(
                "org.apache.hadoop.ipc.RpcNoSuchMethodException",
                format!("Unknown method {method} called on {protocol} protocol."),
            )
        } else {
            let parameters = if invocation.parameters == 0 {
                ""
            } else {
                "..."
            };
            let signature = format!("{protocol}.{method}({parameters})");
            let message = format!("java.lang.NoSuchMethodException: {signature}{mismatch}");
            RemoteException::new(RemoteException::IO, message)
        })
    }
}

pub fn undecodable(cause: WireError) -> RemoteException {
    let message = format!("IPC server unable to read call parameters: {cause}");
    ErrorCode::FatalDeserializingRequest.raise(RemoteException::RPC_SERVER, message)
}
