//! Numbers that clients act on.

use std::fmt;

macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, reason = "Celeborn's own names")]
        pub enum $name {
            $($variant = $number,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The value that has this number.
            pub fn from_wire(number: i32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Celeborn's spelling.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl From<$name> for i32 {
            fn from(value: $name) -> i32 {
                value as i32
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

numbered! {
    /// How a request ended. Clients classify a failed push by the name that its text starts with.
    Status {
        Success = 0 "SUCCESS",
        PartialSuccess = 1 "PARTIAL_SUCCESS",
        RequestFailed = 2 "REQUEST_FAILED",
        ShuffleUnregistered = 4 "SHUFFLE_UNREGISTERED",
        ReserveSlotsFailed = 5 "RESERVE_SLOTS_FAILED",
        SlotNotAvailable = 6 "SLOT_NOT_AVAILABLE",
        ReplicateDataFailed = 13 "REPLICATE_DATA_FAILED",
        MapEnded = 15 "MAP_ENDED",
        NonCriticalPrimary = 17 "PUSH_DATA_FAIL_NON_CRITICAL_CAUSE_PRIMARY",
        WriteFailReplica = 18 "PUSH_DATA_WRITE_FAIL_REPLICA",
        WriteFailPrimary = 19 "PUSH_DATA_WRITE_FAIL_PRIMARY",
        PartitionNotFound = 20 "PUSH_DATA_FAIL_PARTITION_NOT_FOUND",
        HardSplit = 21 "HARD_SPLIT",
        SoftSplit = 22 "SOFT_SPLIT",
        WorkerShutdown = 25 "WORKER_SHUTDOWN",
        NoAvailableWorkingDir = 26 "NO_AVAILABLE_WORKING_DIR",
        WorkerExcluded = 27 "WORKER_EXCLUDED",
        CommitFileException = 29 "COMMIT_FILE_EXCEPTION",
        PrimaryCongested = 30 "PUSH_DATA_SUCCESS_PRIMARY_CONGESTED",
        ReplicaCongested = 31 "PUSH_DATA_SUCCESS_REPLICA_CONGESTED",
        CreateConnectionFailReplica = 39 "PUSH_DATA_CREATE_CONNECTION_FAIL_REPLICA",
        ConnectionExceptionReplica = 41 "PUSH_DATA_CONNECTION_EXCEPTION_REPLICA",
        TimeoutReplica = 43 "PUSH_DATA_TIMEOUT_REPLICA",
        DestroySlotsMockFailure = 48 "DESTROY_SLOTS_MOCK_FAILURE",
        CommitFilesMockFailure = 49 "COMMIT_FILES_MOCK_FAILURE",
        NonCriticalReplica = 50 "PUSH_DATA_FAIL_NON_CRITICAL_CAUSE_REPLICA",
        OpenStreamFailed = 51 "OPEN_STREAM_FAILED",
    }
}

numbered! {
    /// Where a file lies.
    StorageType {
        Memory = 0 "MEMORY",
        Hdd = 1 "HDD",
        Ssd = 2 "SSD",
        Hdfs = 3 "HDFS",
        Oss = 4 "OSS",
        S3 = 5 "S3",
    }
}

impl StorageType {
    /// Whether a client's `availableStorageTypes` allows it.
    pub fn is_in(self, mask: i32) -> bool {
        let bit = match self {
            Self::Memory => 1,
            Self::Hdd | Self::Ssd => 2,
            Self::Hdfs => 4,
            Self::Oss => 8,
            Self::S3 => 16,
        };
        mask == 0 || mask & bit != 0
    }

    /// Refuses, by name, a mask that allows nothing that a worker holds. Any store will do for one
    /// that asks for a store, since the client reads from the worker.
    pub fn check_served(mask: i32, has_store: bool) -> Result<(), String> {
        let is_remote = [Self::Hdfs, Self::Oss, Self::S3].map(|kind| kind.is_in(mask));
        if Self::Hdd.is_in(mask)
            || Self::Memory.is_in(mask)
            || (has_store && is_remote.contains(&true))
        {
            return Ok(());
        }
        let wanted = Self::ALL.iter().filter(|kind| kind.is_in(mask));
        let wanted: Vec<_> = wanted.map(|kind| kind.name()).collect();
        Err(format!(
            "storage types [{}] are not supported: add HDD or SSD to celeborn.storage.availableTypes, \
             or give the workers a store",
            wanted.join(", ")
        ))
    }
}
