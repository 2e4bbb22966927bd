//! The number that names each protobuf message on the wire, and who may send it as a request.
//!
//! A message has no number without a rule. [`Received`](crate::security::Received) applies them.

use super::{Typed, pb};

/// Who may send a message as a request. A master or a worker may send what an application may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    /// The application that a field of the message names.
    Owner,
    /// The application whose shuffle or stream it names. A worker's tables of those take the caller
    /// with each look-up, as they do for pushes and fetches.
    OwnerOfData,
    /// Any application, since it touches nobody's data.
    AnyApplication,
    /// A worker or a master.
    Server,
    /// A master, for itself or for an operator.
    Master,
    /// It is a reply, or a step of the handshake.
    Nobody,
}

macro_rules! message_types {
    ($($message:ident = $number:literal => $sender:ident $(($field:ident))?,)*) => {
        $(impl Typed for pb::$message {
            const TYPE: i32 = $number;

            fn owner(&self) -> Option<&str> {
                message_types!(@owner self, $sender $($field)?)
            }
        })*

        impl Sender {
            pub(crate) fn of(message_type: i32) -> Self {
                match message_type {
                    $($number => Self::$sender,)*
                    _ => Self::Nobody,
                }
            }
        }
    };
    (@owner $message:ident, Owner $field:ident) => { Some(&$message.$field) };
    (@owner $message:ident, Owner) => { compile_error!("name the field with the application's id") };
    (@owner $message:ident, $other:ident) => { None };
}

message_types! {
    // application.proto
    RegisterApplicationInfo = 96 => Owner(app_id),
    OneWayMessageResponse = 40 => Nobody,
    CheckQuota = 23 => AnyApplication,
    CheckQuotaResponse = 24 => Nobody,
    CheckWorkersAvailable = 53 => AnyApplication,
    CheckWorkersAvailableResponse = 54 => Nobody,
    RequestSlots = 6 => Owner(application_id),
    RequestSlotsResponse = 9 => Nobody,
    HeartbeatFromApplication = 20 => Owner(app_id),
    HeartbeatFromApplicationResponse = 49 => Nobody,
    UnregisterShuffle = 16 => Owner(app_id),
    UnregisterShuffleResponse = 17 => Nobody,
    BatchUnregisterShuffles = 87 => Owner(app_id),
    BatchUnregisterShuffleResponse = 88 => Nobody,
    ReviseLostShuffles = 89 => Owner(app_id),
    ReviseLostShufflesResponse = 90 => Nobody,
    ApplicationLost = 18 => Owner(app_id),
    ApplicationLostResponse = 19 => Nobody,
    // auth.proto
    AuthenticationInitiationRequest = 72 => Nobody,
    AuthenticationInitiationResponse = 73 => Nobody,
    SaslRequest = 71 => Nobody,
    RegisterApplicationRequest = 74 => Master,
    RegisterApplicationResponse = 75 => Nobody,
    ApplicationMeta = 78 => Server,
    ApplicationMetaRequest = 79 => Server,
    // dynamic.proto
    DynamicConfigRequest = 1180 => Master,
    DynamicConfig = 1181 => Nobody,
    ChangeSettings = 1182 => Master,
    ChangeTag = 1183 => Master,
    // masters.proto
    RaftMessage = 1110 => Master,
    EndApplication = 1111 => Master,
    EndApplicationResponse = 1112 => Nobody,
    OverviewRequest = 1113 => Master,
    Overview = 1114 => Nobody,
    CensusRequest = 1190 => Master,
    Census = 1191 => Nobody,
    ListWorkers = 1150 => Master,
    WorkerList = 1151 => Nobody,
    ListApplications = 1152 => Master,
    ApplicationList = 1153 => Nobody,
    ListExclusions = 1154 => Master,
    ExcludeWorkers = 1155 => Master,
    ForgetWorkers = 1156 => Master,
    OrderWorkers = 1157 => Master,
    SetInterruptions = 1158 => Master,
    WorkerIds = 1159 => Nobody,
    ChangeShuffles = 1160 => Master,
    ChangeShufflesResponse = 1161 => Nobody,
    // membership.proto
    RegisterWorker = 1 => Server,
    RegisterWorkerResponse = 26 => Nobody,
    HeartbeatFromWorker = 2 => Server,
    HeartbeatFromWorkerResponse = 3 => Nobody,
    ReportWorkerUnavailable = 25 => Server,
    ReportWorkerDecommission = 82 => Server,
    WorkerLost = 43 => Server,
    WorkerLostResponse = 44 => Nobody,
    WorkerEventRequest = 76 => Server,
    WorkerEventResponse = 77 => Nobody,
    // regions.proto
    PushDataHandShake = 56 => OwnerOfData,
    RegionStart = 57 => OwnerOfData,
    RegionFinish = 58 => OwnerOfData,
    SegmentStart = 85 => OwnerOfData,
    ReadAddCredit = 61 => OwnerOfData,
    NotifyRequiredSegment = 86 => OwnerOfData,
    // runs.proto
    CurrentRunRequest = 1101 => Server,
    CurrentRun = 1102 => Nobody,
    // storage.proto
    ReserveSlots = 28 => Owner(application_id),
    ReserveSlotsResponse = 29 => Nobody,
    CommitFiles = 30 => Owner(application_id),
    CommitFilesResponse = 31 => Nobody,
    DestroyWorkerSlots = 32 => OwnerOfData,
    DestroyWorkerSlotsResponse = 33 => Nobody,
    PushMergedDataSplitPartitionInfo = 91 => Nobody,
    OpenStream = 51 => OwnerOfData,
    StreamHandler = 52 => Nobody,
    OpenStreamList = 80 => OwnerOfData,
    OpenStreamListResponse = 81 => Nobody,
    ChunkFetchRequest = 63 => OwnerOfData,
    BufferStreamEnd = 60 => OwnerOfData,
}
