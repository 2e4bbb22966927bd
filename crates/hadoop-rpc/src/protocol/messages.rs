//! Hadoop's header messages, under its names. Fields that this crate never uses are left out.

use bytes::Bytes;
use prost::{Enumeration, Message};

use super::{IPC_VERSION, SASL_REALM};
use crate::{Engine, ErrorCode, RemoteException};

const FINAL_PACKET: i32 = 0;
pub const NO_RETRY_COUNT: i32 = -1;

#[derive(Clone, PartialEq, Message)]
pub struct RpcRequestHeaderProto {
    #[prost(int32, optional, tag = "1")]
    pub rpc_kind: Option<i32>,
    #[prost(int32, optional, tag = "2")]
    pub rpc_op: Option<i32>,
    #[prost(sint32, required, tag = "3")]
    pub call_id: i32,
    #[prost(bytes = "bytes", required, tag = "4")]
    pub client_id: Bytes,
    #[prost(sint32, optional, tag = "5", default = "-1")]
    pub retry_count: Option<i32>,
}

impl RpcRequestHeaderProto {
    pub fn new(engine: Engine, call_id: i32, client_id: Bytes, retry_count: i32) -> Self {
        Self {
            rpc_kind: Some(engine as i32),
            rpc_op: Some(FINAL_PACKET),
            call_id,
            client_id,
            retry_count: Some(retry_count),
        }
    }

    /// The header of anything but a call.
    pub fn out_of_band(call_id: i32, client_id: Bytes) -> Self {
        Self::new(Engine::Protobuf, call_id, client_id, NO_RETRY_COUNT)
    }

    /// The engine, if the header is complete.
    pub fn engine(&self) -> Option<Engine> {
        let is_named = |engine: &Engine| self.rpc_kind == Some(*engine as i32);
        let engine = Engine::ALL.into_iter().find(is_named);
        engine.filter(|_| self.rpc_op == Some(FINAL_PACKET))
    }

    pub fn success(&self) -> RpcResponseHeaderProto {
        RpcResponseHeaderProto {
            call_id: self.call_id.cast_unsigned(),
            status: RpcStatus::Success as i32,
            server_ipc_version_num: Some(IPC_VERSION.into()),
            client_id: Some(self.client_id.clone()),
            retry_count: Some(self.retry_count()),
            ..Default::default()
        }
    }

    pub fn failure(&self, exception: RemoteException) -> RpcResponseHeaderProto {
        let (status, client_id) = if exception.is_fatal() {
            (RpcStatus::Fatal, Bytes::new())
        } else {
            (RpcStatus::Error, self.client_id.clone())
        };
        RpcResponseHeaderProto {
            status: status as i32,
            exception_class_name: Some(exception.class),
            error_msg: Some(exception.message),
            error_detail: exception.code.map(i32::from),
            client_id: Some(client_id),
            ..self.success()
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct RpcResponseHeaderProto {
    #[prost(uint32, required, tag = "1")]
    pub call_id: u32,
    #[prost(enumeration = "RpcStatus", required, tag = "2")]
    pub status: i32,
    #[prost(uint32, optional, tag = "3")]
    pub server_ipc_version_num: Option<u32>,
    #[prost(string, optional, tag = "4")]
    pub exception_class_name: Option<String>,
    #[prost(string, optional, tag = "5")]
    pub error_msg: Option<String>,
    #[prost(int32, optional, tag = "6")]
    pub error_detail: Option<i32>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub client_id: Option<Bytes>,
    #[prost(sint32, optional, tag = "8", default = "-1")]
    pub retry_count: Option<i32>,
}

impl RpcResponseHeaderProto {
    pub fn into_result(self) -> Result<(), RemoteException> {
        if self.status == RpcStatus::Success as i32 {
            return Ok(());
        }
        Err(RemoteException {
            class: self.exception_class_name.unwrap_or_default(),
            message: self.error_msg.unwrap_or_default(),
            code: self
                .error_detail
                .and_then(|code| ErrorCode::try_from(code).ok()),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum RpcStatus {
    Success = 0,
    Error = 1,
    Fatal = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct IpcConnectionContextProto {
    #[prost(message, optional, tag = "2")]
    pub user_info: Option<UserInformationProto>,
    #[prost(string, optional, tag = "3")]
    pub protocol: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UserInformationProto {
    #[prost(string, optional, tag = "1")]
    pub effective_user: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub real_user: Option<String>,
}

/// The names are bytes so that routing a call copies nothing.
#[derive(Clone, PartialEq, Message)]
pub struct RequestHeaderProto {
    #[prost(bytes = "bytes", required, tag = "1")]
    pub method_name: Bytes,
    #[prost(bytes = "bytes", required, tag = "2")]
    pub declaring_class_protocol_name: Bytes,
    #[prost(uint64, required, tag = "3")]
    pub client_protocol_version: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct RpcSaslProto {
    #[prost(enumeration = "SaslState", required, tag = "2")]
    pub state: i32,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub token: Option<Bytes>,
    #[prost(message, repeated, tag = "4")]
    pub auths: Vec<SaslAuth>,
}

impl RpcSaslProto {
    pub fn new(state: SaslState, token: Option<Vec<u8>>, auths: Vec<SaslAuth>) -> Self {
        Self {
            state: state as i32,
            token: token.map(Bytes::from),
            auths,
        }
    }

    /// Unlike `state()`, which reads an unknown state as SUCCESS.
    pub fn is(&self, state: SaslState) -> bool {
        self.state == state as i32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum SaslState {
    Success = 0,
    Negotiate = 1,
    Initiate = 2,
    Challenge = 3,
    Response = 4,
    Wrap = 5,
}

#[derive(Clone, PartialEq, Message)]
pub struct SaslAuth {
    #[prost(string, required, tag = "1")]
    pub method: String,
    #[prost(string, required, tag = "2")]
    pub mechanism: String,
    #[prost(string, optional, tag = "3")]
    pub protocol: Option<String>,
    #[prost(string, optional, tag = "4")]
    pub server_id: Option<String>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub challenge: Option<Vec<u8>>,
}

impl SaslAuth {
    pub fn simple() -> Self {
        Self {
            method: "SIMPLE".into(),
            ..Default::default()
        }
    }

    pub fn token(challenge: Option<Vec<u8>>) -> Self {
        Self {
            method: "TOKEN".into(),
            mechanism: "DIGEST-MD5".into(),
            protocol: Some(String::new()),
            server_id: Some(SASL_REALM.into()),
            challenge,
        }
    }

    pub fn kerberos(service: &str, host: &str) -> Self {
        Self {
            method: "KERBEROS".into(),
            mechanism: "GSSAPI".into(),
            protocol: Some(service.into()),
            server_id: Some(host.into()),
            challenge: None,
        }
    }

    /// The message that takes this offer up.
    pub fn initiate(&self, token: Vec<u8>) -> RpcSaslProto {
        let choice = Self {
            challenge: None,
            ..self.clone()
        };
        RpcSaslProto::new(SaslState::Initiate, Some(token), vec![choice])
    }

    pub fn is_kerberos(&self) -> bool {
        self.method == "KERBEROS" && self.mechanism == "GSSAPI"
    }

    pub fn is_token(&self) -> bool {
        self.method == "TOKEN" && self.mechanism == "DIGEST-MD5"
    }
}
