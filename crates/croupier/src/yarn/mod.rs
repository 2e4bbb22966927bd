//! Running beside a YARN NodeManager. The other half is the bridge in `jvm/yarn-bridge`.

pub mod bridge;
mod messages;
pub mod resource_manager;
pub mod site;
