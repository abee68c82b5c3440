//! The ways in which the process exits. A worker always writes its outcome first, even after a panic or a signal.

use std::{
    env, fs,
    io::{self, Write},
    path::Path,
    sync::Mutex,
};

use anyhow::Result;
use rljob_config::{outcome::Outcome, worker::OUTCOME_VAR};
use serde_json::{Value, json};
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
    sync::SetOnce,
};

/// Writes the outcome where the runner reads it, flushes the records and exits.
pub fn with_outcome(outcome: &Outcome) -> ! {
    // If two threads end the process at once, only the first writes its outcome.
    static EXITING: Mutex<()> = Mutex::new(());
    let _exiting = EXITING.lock();
    let outcome = &blame_failed_gpu(outcome);
    if !outcome.success {
        tracing::error!(reason = outcome.reason, "{}", outcome.message);
    }
    if let Some(path) = env::var_os(OUTCOME_VAR)
        && let Err(error) = fs::write(&path, serialize_outcome(Path::new(&path), outcome))
    {
        tracing::error!(?path, %error, "could not write the outcome");
    }
    crate::records::finish();
    rljob_torch::exit(i32::from(!outcome.success))
}

/// Returns the outcome as JSON. It is shortened only for a pod's termination message, under `/dev`, whose size is
/// limited.
fn serialize_outcome(path: &Path, outcome: &Outcome) -> String {
    if path.starts_with("/dev") {
        outcome.to_json()
    } else {
        serde_json::to_string(outcome).expect("its keys are text")
    }
}

/// Replaces a failure's reason if a GPU has failed. A failed GPU shows up as an error in whatever used it next, but it
/// is the real cause, and another attempt may avoid it.
fn blame_failed_gpu(outcome: &Outcome) -> Outcome {
    let is_failure = !outcome.success && outcome.reason != Outcome::SUSPENDED;
    match is_failure.then(rljob_torch::check_gpus) {
        Some(Err(failure)) => {
            let Outcome { reason, message, retryable, .. } = failure.outcome();
            Outcome { reason, message, retryable, ..outcome.clone() }
        }
        _ => outcome.clone(),
    }
}

/// Exits a process that is not a worker. An error is printed for a person to read.
pub fn with_result(result: Result<()>) -> ! {
    if let Err(error) = &result {
        eprintln!("{error:#}");
    }
    rljob_torch::exit(i32::from(result.is_err()))
}

/// Runs `task`, and then exits as [`with_result`] does.
pub fn after(task: impl Future<Output = Result<()>>) -> ! {
    let runtime = Builder::new_current_thread().enable_all().build();
    with_result(runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(task)))
}

/// Runs the handler of a [request](rljob_config::request), prints its result as JSON and exits.
pub fn with_response(handler: impl Future<Output = Result<Value>>) -> ! {
    after(async {
        let response = handler.await.map_err(|error| format!("{error:#}"));
        Ok(writeln!(io::stdout(), "{}", json!(response))?)
    })
}

pub fn misconfigured(error: &anyhow::Error) -> Outcome {
    Outcome::failure("InvalidConfiguration", format!("{error:#}"), false)
}

/// Makes a panic on any thread end the process with an outcome, so that no other thread is left waiting for that one.
/// A C++ exception that cannot be caught does the same.
pub fn report_panics() {
    rljob_torch::on_fatal_error(|cause| {
        with_outcome(&Outcome::failure("Crashed", format!("libtorch failed: {cause}"), true))
    });
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        default_hook(panic);
        with_outcome(&Outcome::failure("Panicked", panic.to_string(), true));
    }));
}

/// Runs `work` on this thread, and passes it a flag that SIGTERM or SIGINT sets.
pub fn run_with_shutdown(work: impl AsyncFnOnce(&SetOnce<()>) -> Outcome) -> Result<Outcome> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let shutdown = SetOnce::new();
        let watch_signals = async {
            tokio::select! {
                _ = terminate.recv() => tracing::info!("leaving on SIGTERM"),
                _ = interrupt.recv() => tracing::info!("leaving on SIGINT"),
            }
            shutdown.set(()).ok();
            std::future::pending().await
        };
        Ok(tokio::select! {
            outcome = work(&shutdown) => outcome,
            never = watch_signals => never,
        })
    });
    // Shutting the runtime down would wait for DNS look-ups, and break the threads that still use the runtime.
    std::mem::forget(runtime);
    outcome
}
