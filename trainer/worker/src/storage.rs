//! The storage role, which serves a job's volume to its learners.

use anyhow::{Context, Result};
use rljob_config::worker::{ADDRESS_VAR, TOKEN_VAR, Transport};
use rljob_proto::credentials::Credentials;
use tokio::{
    net::TcpListener,
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

use crate::config::required_variable;

pub fn serve(folder: &str, port: u16) -> Result<()> {
    let credentials = Credentials::new(&required_variable(TOKEN_VAR)?, Transport::MutualTls)?;
    let address = required_variable(ADDRESS_VAR)?;
    Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let listener =
            TcpListener::bind((&*address, port)).await.with_context(|| format!("cannot listen on port {port}"))?;
        tracing::info!("serving {folder}");
        Ok(rljob_checkpoint::serve(folder, listener, &credentials, async { _ = terminate.recv().await }).await?)
    })
}
