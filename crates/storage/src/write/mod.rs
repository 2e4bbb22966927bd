//! From pushed bytes to segments.

mod appender;
mod behind;
mod flush;
mod pages;
mod run;
mod spool;
mod tracks;

pub use behind::{Flush, WriteBehind};
pub use pages::Pages;
pub use spool::{Filling, Spool, SpoolOptions};
pub use tracks::{Track, Written};
