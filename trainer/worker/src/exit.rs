//! However a worker ends, its last act is to say why.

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

pub fn with(outcome: &Outcome) -> ! {
    // Of two threads that end the process at once, only the first writes.
    static FIRST: Mutex<()> = Mutex::new(());
    let _first = FIRST.lock();
    let outcome = &blame_failed_gpu(outcome);
    if !outcome.success {
        tracing::error!(reason = outcome.reason, "{}", outcome.message);
    }
    if let Some(path) = env::var_os(OUTCOME_VAR)
        && let Err(error) = fs::write(&path, text_for(Path::new(&path), outcome))
    {
        tracing::error!(?path, %error, "could not write the outcome");
    }
    crate::records::finish();
    rljob_torch::exit(i32::from(!outcome.success))
}

/// Only a pod's termination message has a limit.
fn text_for(path: &Path, outcome: &Outcome) -> String {
    if path.starts_with("/dev") {
        outcome.to_json()
    } else {
        serde_json::to_string(outcome).expect("its keys are text")
    }
}

/// A failed GPU shows as an error of whatever used it next. It is the cause, and another attempt may escape it.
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

pub fn after(work: impl Future<Output = Result<()>>) -> ! {
    finished(Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|it| it.block_on(work)))
}

/// Ends a process that is no worker. Its error is for a person to read.
pub fn finished(done: Result<()>) -> ! {
    rljob_torch::exit(i32::from(done.inspect_err(|error| eprintln!("{error:#}")).is_err()))
}

/// Ends an [errand](rljob_config::request).
pub fn answering(work: impl Future<Output = Result<Value>>) -> ! {
    after(async { Ok(writeln!(io::stdout(), "{}", json!(work.await.map_err(|error| format!("{error:#}"))))?) })
}

pub fn misconfigured(error: &anyhow::Error) -> Outcome {
    Outcome::failure("InvalidConfiguration", format!("{error:#}"), false)
}

/// A panic on any thread ends the process, rather than leaving the others to wait for that thread. So does a C++
/// exception that cannot be caught.
pub fn report_panics() {
    rljob_torch::on_fatal_error(|cause| with(&Outcome::failure("Crashed", format!("libtorch failed: {cause}"), true)));
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        with(&Outcome::failure("Panicked", panic.to_string(), true));
    }));
}

/// Runs `work` on this thread. What it is given is set when a signal asks the worker to leave.
pub fn until_done(work: impl AsyncFnOnce(&SetOnce<()>) -> Outcome) -> Result<Outcome> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let leaving = SetOnce::new();
        let listen = async {
            tokio::select! {
                _ = terminate.recv() => tracing::info!("leaving on SIGTERM"),
                _ = interrupt.recv() => tracing::info!("leaving on SIGINT"),
            }
            leaving.set(()).ok();
            std::future::pending().await
        };
        Ok(tokio::select! {
            outcome = work(&leaving) => outcome,
            never = listen => never,
        })
    });
    // Shutting the runtime down would wait for name look-ups, and pull it from under threads that still use it.
    std::mem::forget(runtime);
    outcome
}
