//! Load for any master and workers that speak Celeborn's protocols.

mod batches;
mod executors;
mod fleet;
pub mod floor;
mod map_stage;
mod stage;
mod traffic;

pub use batches::Batches;
pub use executors::Executors;
pub use fleet::Fleet;
pub use map_stage::MapStage;
pub use stage::{Reading, Stage};
pub use traffic::Traffic;
