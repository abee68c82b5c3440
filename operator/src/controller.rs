//! Wires the watches, the probes and the reconciler together.

use std::{
    collections::HashSet,
    env, io,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, channel::mpsc, future};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::DynamicObject,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{Store, store::Writer},
        watcher,
    },
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::{info, warn};

use crate::{
    health,
    job::Job,
    key::{KeyError, OperatorKey},
    leader::Election,
    metrics::Metrics,
    observe::Children,
    options::Options,
    reconcile::Reconciler,
};

const CONCURRENT_JOBS: u16 = 32;
const RETRY_DELAY: Duration = Duration::from_secs(3);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not find a cluster; run in a pod, or set KUBECONFIG")]
    Connect(#[source] kube::Error),
    #[error("could not serve the probes at {0}; change --health-address or --health-port")]
    Health(SocketAddr, #[source] io::Error),
    #[error("could not load the operator's key from Secret {0}")]
    Key(String, #[source] KeyError),
    #[error("could not listen for signals")]
    Signal(#[source] io::Error),
    #[error("could not renew the lease in time, so another replica may lead")]
    LeaseLost,
    #[error("the {0} ended unexpectedly")]
    Ended(&'static str),
}

/// Runs the operator until SIGTERM or SIGINT. Stopping at any point is safe, so nothing is drained.
pub async fn run(options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signal)?;
    let client = Client::try_default().await.map_err(Error::Connect)?;
    let address = SocketAddr::new(options.health_address, options.health_port);
    let listener = TcpListener::bind(address).await.map_err(|error| Error::Health(address, error))?;

    // A restarted container keeps its pod's name. The timestamp stops it from mistaking its predecessor's lease for its
    // own.
    let identity = format!("{}_{}", env::var("HOSTNAME").unwrap_or_default(), Timestamp::now().as_nanosecond());
    let mut election = options.lease.as_ref().map(|name| Election::new(client.clone(), name, identity));
    let (ready, metrics) = (Arc::new(OnceLock::new()), Arc::new(Metrics::default()));
    listener.local_addr().iter().for_each(|address| info!("serving metrics at {address}"));
    let work = async {
        let Some(election) = &mut election else { return reconcile_all(client, &options, &ready, &metrics).await };
        let acquired_at = election.acquire(|| _ = ready.get_or_init(|| info!("standing by for the leader"))).await;
        tokio::select! {
            biased;
            () = election.renew(acquired_at) => Error::LeaseLost,
            error = reconcile_all(client, &options, &ready, &metrics) => error,
        }
    };
    let result = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        error = work => Err(error),
        _ = health::serve(listener, ready.clone(), metrics.clone()) => Err(Error::Ended("server of the probes")),
    };
    if let Some(election) = election {
        election.release().await;
    }
    result
}

async fn reconcile_all(client: Client, options: &Options, ready: &OnceLock<()>, metrics: &Arc<Metrics>) -> Error {
    let key = match OperatorKey::load(client.clone(), &options.key_secret).await {
        Ok(key) => key,
        Err(error) => return Error::Key(options.key_secret.clone(), error),
    };
    let scopes = options.scopes();
    let unlisted = AtomicUsize::new(scopes.len());
    let serve = |&scope: &Option<&'_ str>| {
        let (name, unlisted) = (scope.unwrap_or("all namespaces").to_owned(), &unlisted);
        let listed = move || {
            info!("watching RLJobs in {name}");
            if unlisted.fetch_sub(1, Ordering::Relaxed) == 1 {
                ready.set(()).ok();
            }
        };
        Box::pin(reconcile_scope(
            client.clone(),
            scope.map(String::from),
            options,
            key.clone(),
            metrics.clone(),
            listed,
        ))
    };
    future::select_all(scopes.iter().map(serve)).await.0
}

/// Reconciles the jobs in `scope`, which is a namespace, or `None` for all namespaces.
async fn reconcile_scope(
    client: Client,
    scope: Option<String>,
    options: &Options,
    key: OperatorKey,
    metrics: Arc<Metrics>,
    listed: impl FnOnce(),
) -> Error {
    let (trigger, triggered) = mpsc::channel(1024);
    let children = Arc::new(Children::default());
    let reconciler = Arc::new(Reconciler::new(client.clone(), children.clone(), trigger.clone(), options, key));

    let writer = Writer::new(Job::resource());
    let jobs = writer.as_reader();
    metrics.track(jobs.clone());
    let api = match &scope {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &Job::resource()),
        None => Api::all_with(client.clone(), &Job::resource()),
    };
    let changes = watcher(api, watcher::Config::default())
        .default_backoff()
        .modify(|job: &mut DynamicObject| {
            job.metadata.managed_fields = None;
            job.metadata.annotations = None;
        })
        .reflect(writer)
        .applied_objects();
    let controller = Controller::for_stream_with(changes, jobs.clone(), Job::resource())
        .with_config(controller::Config::default().concurrency(CONCURRENT_JOBS))
        .reconcile_on(triggered)
        .run(
            |job, reconciler: Arc<Reconciler>| {
                let (metrics, start) = (metrics.clone(), Instant::now());
                async move {
                    let result = reconciler.reconcile(&job).await;
                    metrics.record_reconcile(start.elapsed(), result.is_err());
                    result
                }
            },
            |job, error, _| {
                warn!(namespace = job.namespace(), job = job.name_any(), "{error}");
                Action::requeue(RETRY_DELAY)
            },
            reconciler.clone(),
        )
        .for_each(|result| {
            if let Err(controller::Error::QueueError(error)) = result {
                warn!("could not watch RLJobs: {error}");
            }
            future::ready(())
        });

    let reconciling = async {
        // Before the first listing, every pod would look lost.
        children.listed().await;
        future::join(controller, forget_deleted_jobs(&jobs, &reconciler, listed)).await
    };
    tokio::select! {
        _ = reconciling => Error::Ended("controller"),
        () = children.watch(client, scope.as_deref(), trigger) => Error::Ended("watch of pods and Services"),
    }
}

/// Periodically drops the in-memory state of deleted jobs. There is no finalizer, so no reconcile sees a deletion.
async fn forget_deleted_jobs(jobs: &Store<DynamicObject>, reconciler: &Reconciler, listed: impl FnOnce()) {
    if jobs.wait_until_ready().await.is_ok() {
        listed();
    }
    loop {
        reconciler.retain(|| jobs.state().iter().filter_map(|job| job.uid()).collect::<HashSet<_>>());
        tokio::time::sleep(CLEANUP_INTERVAL).await;
    }
}
