//! Generates the Rust messages, clients and servers from the `.proto` files.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=rljob");
    let files = ["acting", "control", "rendezvous", "storage", "view"].map(|name| format!("rljob/v1/{name}.proto"));
    let sorted_maps = ["Progress", "Score", "ActorReport.warnings"].map(|name| format!(".rljob.v1.{name}"));
    let builder =
        sorted_maps.iter().fold(tonic_prost_build::configure().bytes("."), |builder, path| builder.btree_map(path));
    builder.compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
