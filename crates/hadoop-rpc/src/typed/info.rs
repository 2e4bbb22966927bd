//! Hadoop's protocol info service, which every [`Router`](crate::Router) offers to any caller.
//!
//! A protocol is named by its Java interface, as Java asks, or by its name on the wire.

use prost::Message;

use super::Protocol;
use crate::{Context, Engine, RemoteException};

crate::protocol! {
    name: crate::security::INFO_PROTOCOL, version: 1, engine: Protobuf,
    java_interface: "org.apache.hadoop.ipc.ProtocolMetaInfoPB",
    java_messages: "org.apache.hadoop.ipc.protobuf.ProtocolInfoProtos$",
    proxy: ProtocolInfoProxy,
    /// Tells which protocols a server has.
    pub trait ProtocolInfo {
        /// The versions served by each engine. Hadoop's own server fails this call.
        fn get_protocol_versions as "getProtocolVersions"(request: GetProtocolVersionsRequestProto)
            -> GetProtocolVersionsResponseProto;
        /// The methods of each version served by one engine.
        fn get_protocol_signature as "getProtocolSignature"(
            request: GetProtocolSignatureRequestProto,
        ) -> GetProtocolSignatureResponseProto;
    }
}

/// Asks for a protocol's versions.
#[derive(Clone, PartialEq, Message)]
pub struct GetProtocolVersionsRequestProto {
    /// The protocol.
    #[prost(string, required, tag = "1")]
    pub protocol: String,
}

/// A protocol's versions.
#[derive(Clone, PartialEq, Message)]
pub struct GetProtocolVersionsResponseProto {
    /// One for each engine that serves it.
    #[prost(message, repeated, tag = "1")]
    pub protocol_versions: Vec<ProtocolVersionProto>,
}

/// The versions that one engine serves.
#[derive(Clone, PartialEq, Message)]
pub struct ProtocolVersionProto {
    /// `RPC_WRITABLE` or `RPC_PROTOCOL_BUFFER`.
    #[prost(string, required, tag = "1")]
    pub rpc_kind: String,
    /// The versions.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub versions: Vec<u64>,
}

/// Asks for a protocol's methods.
#[derive(Clone, PartialEq, Message)]
pub struct GetProtocolSignatureRequestProto {
    /// The protocol.
    #[prost(string, required, tag = "1")]
    pub protocol: String,
    /// `RPC_WRITABLE` or `RPC_PROTOCOL_BUFFER`.
    #[prost(string, required, tag = "2")]
    pub rpc_kind: String,
}

/// A protocol's methods.
#[derive(Clone, PartialEq, Message)]
pub struct GetProtocolSignatureResponseProto {
    /// One for each version.
    #[prost(message, repeated, tag = "1")]
    pub protocol_signature: Vec<ProtocolSignatureProto>,
}

/// The methods of one version.
#[derive(Clone, PartialEq, Message)]
pub struct ProtocolSignatureProto {
    /// The version.
    #[prost(uint64, required, tag = "1")]
    pub version: u64,
    /// Java's fingerprint of each method.
    #[prost(uint32, repeated, packed = "false", tag = "2")]
    pub methods: Vec<u32>,
}

pub(super) struct Directory(pub Vec<Protocol>);

impl Directory {
    fn find(&self, name: &str) -> Result<Vec<&Protocol>, RemoteException> {
        let is_named = |known: &&Protocol| name == known.name || name == known.java_interface;
        let found: Vec<_> = self.0.iter().filter(is_named).collect();
        if found.is_empty() {
            return Err(RemoteException::new(
                "java.lang.ClassNotFoundException",
                name,
            ));
        }
        Ok(found)
    }
}

impl ProtocolInfo for Directory {
    async fn get_protocol_versions(
        &self,
        _: &Context,
        request: GetProtocolVersionsRequestProto,
    ) -> Result<GetProtocolVersionsResponseProto, RemoteException> {
        let found = self.find(&request.protocol)?;
        let served_by = |engine: Engine| {
            let served = found.iter().filter(|protocol| protocol.engine == engine);
            let versions: Vec<_> = served.map(|protocol| protocol.version).collect();
            let rpc_kind = engine.java_name().into();
            (!versions.is_empty()).then_some(ProtocolVersionProto { rpc_kind, versions })
        };
        let protocol_versions = Engine::ALL.into_iter().filter_map(served_by).collect();
        Ok(GetProtocolVersionsResponseProto { protocol_versions })
    }

    async fn get_protocol_signature(
        &self,
        _: &Context,
        request: GetProtocolSignatureRequestProto,
    ) -> Result<GetProtocolSignatureResponseProto, RemoteException> {
        let found = self.find(&request.protocol)?.into_iter();
        let protocol_signature = found
            .filter(|protocol| protocol.engine.java_name() == request.rpc_kind)
            .map(|protocol| ProtocolSignatureProto {
                version: protocol.version,
                methods: protocol
                    .fingerprints
                    .iter()
                    .map(|method| method.cast_unsigned())
                    .collect(),
            })
            .collect();
        Ok(GetProtocolSignatureResponseProto { protocol_signature })
    }
}
