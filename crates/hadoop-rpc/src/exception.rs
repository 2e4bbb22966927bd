//! Failures as they travel: a Java class name, a message and a code.

/// An exception raised by a server. Java callers get it as a `RemoteException`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{class}: {}", message.lines().next().unwrap_or_default())]
#[non_exhaustive]
pub struct RemoteException {
    /// The Java class, such as `java.io.FileNotFoundException`.
    pub class: String,
    /// The message. Java servers append a stack trace, which `Display` leaves out.
    pub message: String,
    /// The kind of failure, if the server named one that this crate knows.
    pub code: Option<ErrorCode>,
}

impl RemoteException {
    /// The class that sends a client to the next server.
    pub const STANDBY: &str = "org.apache.hadoop.ipc.StandbyException";
    /// The class that makes a client try the same server again later.
    pub const RETRIABLE: &str = "org.apache.hadoop.ipc.RetriableException";
    /// The class for a caller who is not allowed.
    pub const ACCESS_CONTROL: &str = "org.apache.hadoop.security.AccessControlException";
    /// The class for a failure with no better one.
    pub const IO: &str = "java.io.IOException";

    pub(crate) const SASL: &str = "javax.security.sasl.SaslException";
    pub(crate) const AUTHORIZATION: &str =
        "org.apache.hadoop.security.authorize.AuthorizationException";
    pub(crate) const RPC_SERVER: &str = "org.apache.hadoop.ipc.RpcServerException";
    pub(crate) const VERSION_MISMATCH: &str = "org.apache.hadoop.ipc.RPC$VersionMismatch";

    /// An exception thrown by a method.
    pub fn new(class: impl Into<String>, message: impl ToString) -> Self {
        ErrorCode::Application.raise(class, message)
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.code
            .is_some_and(|code| code as i32 >= ErrorCode::FatalUnknown as i32)
    }
}

/// Hadoop's `RpcErrorCodeProto`. The fatal ones close the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
#[non_exhaustive]
pub enum ErrorCode {
    /// The method threw, or the Writable engine does not know it.
    Application = 1,
    /// The protobuf engine does not know the method.
    NoSuchMethod = 2,
    /// The protobuf engine does not know the protocol.
    NoSuchProtocol = 3,
    /// The server is too busy, or the Writable engine does not know the protocol.
    RpcServer = 4,
    /// The result could not be encoded.
    SerializingResponse = 5,
    /// The protocol is served, but not in this version.
    VersionMismatch = 6,
    /// No cause is known.
    FatalUnknown = 10,
    /// The engine is not served.
    FatalUnsupportedSerialization = 11,
    /// A request header is incomplete or out of order.
    FatalInvalidHeader = 12,
    /// A request could not be decoded.
    FatalDeserializingRequest = 13,
    /// The IPC version is not 9.
    FatalVersionMismatch = 14,
    /// Authentication or authorisation failed.
    FatalUnauthorized = 15,
}

impl ErrorCode {
    pub(crate) fn raise(self, class: impl Into<String>, message: impl ToString) -> RemoteException {
        RemoteException {
            class: class.into(),
            message: message.to_string(),
            code: Some(self),
        }
    }
}
