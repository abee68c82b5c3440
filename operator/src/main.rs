use clap::Parser;
use rljob_operator::Options;
use rljob_telemetry::logs;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    logs::start(options.log_format, "warn,rljob_operator=info", std::io::stdout);
    Ok(rljob_operator::run(options).await?)
}
