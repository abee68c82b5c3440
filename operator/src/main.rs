//! The `rljob-operator` binary.

use std::io::{self, IsTerminal};

use clap::Parser;
use rljob_operator::Options;
use rljob_telemetry::logs;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    logs::start(options.log_format, "warn,rljob_operator=info", io::stdout, io::stdout().is_terminal());
    Ok(rljob_operator::run(options).await?)
}
