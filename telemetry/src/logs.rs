//! Logs as text, or as a JSON object on each line.

use std::io::Write;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Installs the process's logger, which writes to `stream`. `filter` applies unless `RUST_LOG` is set.
pub fn start<W: Write + 'static>(format: Format, filter: &str, stream: fn() -> W, is_terminal: bool) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| filter.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stream).with_target(false);
    match format {
        Format::Text => logs.with_ansi(is_terminal).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
}
