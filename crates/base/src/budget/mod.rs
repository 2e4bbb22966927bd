//! The memory budget: a tree of pools, whose bytes are lent to accounts.
//!
//! Memory is reserved before it is allocated and returned when its [`Lease`] drops. The last
//! quarter of a pool goes only to accounts that hold little, and the smallest waiter is served
//! first, so a few greedy peers cannot shut out the rest. Whatever can be slow, such as a disk or
//! a replica, gets a [share](Pool::share) and can use up only that.

mod account;
mod machine;
mod pool;
mod queue;
mod table;
#[cfg(test)]
mod tests;

pub use account::{Account, Lease, MODEST_BYTES, Reserve};
pub use machine::{default_limit, machine_memory, page_cache_room};
pub use pool::Pool;
pub use queue::ArrivalQueue;
pub use table::ShareTable;
