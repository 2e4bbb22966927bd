//! Hadoop's configuration files, found and read as Hadoop does.

pub mod class_path;
pub mod variables;
pub mod xml;
