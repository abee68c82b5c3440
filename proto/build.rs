fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=rljob");
    let files = ["acting", "control", "rendezvous"].map(|name| format!("rljob/v1/{name}.proto"));
    tonic_prost_build::configure().bytes(".").compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
