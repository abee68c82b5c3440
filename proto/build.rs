fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=rljob");
    let files = ["acting", "control", "rendezvous", "storage"].map(|name| format!("rljob/v1/{name}.proto"));
    let ordered = ["Progress", "Score", "ActorReport.warnings"].map(|name| format!(".rljob.v1.{name}"));
    let builder = ordered.iter().fold(tonic_prost_build::configure().bytes("."), |builder, it| builder.btree_map(it));
    builder.compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
