//! Generates the protobuf types from `proto`, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["stored.proto", "wire.proto"], ["proto"])?;
    Ok(prost_build::Config::new().compile_fds(files)?)
}
