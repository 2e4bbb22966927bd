//! Celeborn's protobuf messages, less the fields that Croupier neither reads nor has to write.
//!
//! They are generated from `proto/wire`. Here each gets the number that names its type on the wire.

#![allow(missing_docs, reason = "Celeborn's own names")]

include!(concat!(env!("OUT_DIR"), "/celeborn.rs"));

macro_rules! typed {
    ($($message:ident = $number:literal,)*) => {$(
        impl crate::protocol::Typed for $message {
            const TYPE: i32 = $number;
        }
    )*};
}

typed! {
    // application.proto
    RegisterApplicationInfo = 96,
    OneWayMessageResponse = 40,
    CheckQuota = 23,
    CheckQuotaResponse = 24,
    CheckWorkersAvailable = 53,
    CheckWorkersAvailableResponse = 54,
    RequestSlots = 6,
    RequestSlotsResponse = 9,
    HeartbeatFromApplication = 20,
    HeartbeatFromApplicationResponse = 49,
    UnregisterShuffle = 16,
    UnregisterShuffleResponse = 17,
    BatchUnregisterShuffles = 87,
    BatchUnregisterShuffleResponse = 88,
    ReviseLostShuffles = 89,
    ReviseLostShufflesResponse = 90,
    ApplicationLost = 18,
    ApplicationLostResponse = 19,
    // auth.proto
    AuthenticationInitiationRequest = 72,
    AuthenticationInitiationResponse = 73,
    SaslRequest = 71,
    RegisterApplicationRequest = 74,
    RegisterApplicationResponse = 75,
    ApplicationMeta = 78,
    ApplicationMetaRequest = 79,
    // dynamic.proto
    DynamicConfigRequest = 1180,
    DynamicConfig = 1181,
    ChangeSettings = 1182,
    ChangeTag = 1183,
    // masters.proto
    RaftMessage = 1110,
    EndApplication = 1111,
    EndApplicationResponse = 1112,
    OverviewRequest = 1113,
    Overview = 1114,
    CensusRequest = 1190,
    Census = 1191,
    ListWorkers = 1150,
    WorkerList = 1151,
    ListApplications = 1152,
    ApplicationList = 1153,
    ListExclusions = 1154,
    ExcludeWorkers = 1155,
    ForgetWorkers = 1156,
    OrderWorkers = 1157,
    SetInterruptions = 1158,
    WorkerIds = 1159,
    ChangeShuffles = 1160,
    ChangeShufflesResponse = 1161,
    // membership.proto
    RegisterWorker = 1,
    RegisterWorkerResponse = 26,
    HeartbeatFromWorker = 2,
    HeartbeatFromWorkerResponse = 3,
    ReportWorkerUnavailable = 25,
    ReportWorkerDecommission = 82,
    WorkerLost = 43,
    WorkerLostResponse = 44,
    WorkerEventRequest = 76,
    WorkerEventResponse = 77,
    // regions.proto
    PushDataHandShake = 56,
    RegionStart = 57,
    RegionFinish = 58,
    SegmentStart = 85,
    ReadAddCredit = 61,
    NotifyRequiredSegment = 86,
    // runs.proto
    CurrentRunRequest = 1101,
    CurrentRun = 1102,
    // storage.proto
    ReserveSlots = 28,
    ReserveSlotsResponse = 29,
    CommitFiles = 30,
    CommitFilesResponse = 31,
    DestroyWorkerSlots = 32,
    DestroyWorkerSlotsResponse = 33,
    PushMergedDataSplitPartitionInfo = 91,
    OpenStream = 51,
    StreamHandler = 52,
    OpenStreamList = 80,
    OpenStreamListResponse = 81,
    ChunkFetchRequest = 63,
    BufferStreamEnd = 60,
}

impl BufferStreamEnd {
    pub fn of_credit_stream(stream_id: i64) -> Self {
        Self {
            stream_type: 1,
            stream_id,
        }
    }
}
