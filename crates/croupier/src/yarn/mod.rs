//! Running beside a YARN NodeManager. The other half is the bridge in `jvm/yarn-bridge`.

mod messages;
pub mod resource_manager;
pub mod site;
