//! Generates the protobuf types from `proto`, with no need for `protoc`.

use std::error::Error;

const WIRE: [&str; 10] = [
    "wire/application.proto",
    "wire/auth.proto",
    "wire/dynamic.proto",
    "wire/masters.proto",
    "wire/membership.proto",
    "wire/places.proto",
    "wire/regions.proto",
    "wire/runs.proto",
    "wire/storage.proto",
    "wire/usage.proto",
];
const STORED: [&str; 3] = [
    "stored/commit.proto",
    "stored/master.proto",
    "stored/member.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut config = prost_build::Config::new();
    // Equal messages then have equal bytes.
    config.btree_map(["."]);
    config.compile_fds(protox::compile(WIRE, ["proto"])?)?;
    config.extern_path(".celeborn", "crate::protocol::pb");
    config.compile_fds(protox::compile(STORED, ["proto"])?)?;
    Ok(())
}
