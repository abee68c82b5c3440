//! Writes the files that are generated from the API's types. With `--check`, it only reports the stale ones.

use std::{env, fs, path::Path, process::ExitCode};

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let check = arguments == ["--check"];
    if !check && !arguments.is_empty() || !Path::new("crds/Cargo.toml").exists() {
        eprintln!("usage, from the root of the repository: rljob-generate [--check]");
        return ExitCode::from(2);
    }
    let mut status = ExitCode::SUCCESS;
    for (path, text) in rljob_crds::crd::generated_files() {
        if fs::read_to_string(path).is_ok_and(|current| current == text) {
            continue;
        }
        if check {
            eprintln!("{path} is stale; run `cargo run --release --bin rljob-generate`");
            status = ExitCode::FAILURE;
        } else if let Err(error) = fs::write(path, text) {
            eprintln!("cannot write {path}: {error}");
            status = ExitCode::FAILURE;
        } else {
            println!("wrote {path}");
        }
    }
    status
}
