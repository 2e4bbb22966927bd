//! Bugs that the simulation plants, to show that its checks can fail.
//!
//! Without the `simulation` feature none can be planted, and the compiler removes each hook.

macro_rules! bugs {
    ($($(#[$doc:meta])* $bug:ident = $name:literal,)*) => {
        /// A bug with a hook in the code that would have it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Bug {
            $($(#[$doc])* $bug,)*
        }

        #[cfg(feature = "simulation")]
        impl Bug {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$bug),*];

            /// Its name on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$bug => $name,)*
                }
            }
        }
    };
}

bugs! {
    /// A worker takes a new run's reservation for more slots of the earlier run's shuffle.
    ReusedId = "reused-id",
    /// A leader says what has expired without confirming that it still leads.
    StaleLeader = "stale-leader",
    /// A worker answers a commit before its record is written.
    EarlyCommit = "early-commit",
    /// A master expires an unknown application's shuffles at once, also just after an empty start.
    HastyExpiry = "hasty-expiry",
    /// After a reboot, a worker serves files that were not synced without checking them.
    UncheckedReboot = "unchecked-reboot",
    /// A worker acknowledges a push whatever its replica says.
    IgnoredReplica = "ignored-replica",
    /// A master may put a replica on the worker that has the primary.
    BlindPlacement = "blind-placement",
    /// A worker does not register again with a master that has forgotten it.
    NoRejoin = "no-rejoin",
    /// A worker keeps the directories in which a crash has left no committed file.
    KeptDebris = "kept-debris",
    /// Once a worker is lost, a master sweeps live shuffles from the store too.
    HastySweep = "hasty-sweep",
    /// A worker answers a durable commit before its record is in the store.
    EarlyUpload = "early-upload",
    /// A worker goes on committing after another process has taken its name.
    NoFence = "no-fence",
}

#[cfg(not(feature = "simulation"))]
impl Bug {
    /// Never, in the product.
    pub const fn is_planted(self) -> bool {
        false
    }
}

#[cfg(feature = "simulation")]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "simulation")]
impl Bug {
    /// Gives the bug to all processes that this thread simulates.
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }

    /// Whether this thread's processes have it.
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
