//! Compiles the admin API's proto files with protox, so that no protoc is needed.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true).open_file("kubepawl/admin/v1/admin.proto")?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("admin.descriptors"), compiler.encode_file_descriptor_set())?;
    Ok(tonic_prost_build::configure().compile_fds(compiler.file_descriptor_set())?)
}
