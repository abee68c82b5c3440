//! A cache of the pods, Services and Workloads that carry a job's label. It holds summaries, never whole objects.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Debug,
    mem,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{SinkExt, StreamExt};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::{NamespaceResourceScope, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        reflector::ObjectRef,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::SetOnce;
use tracing::warn;

use super::{
    storage::StoragePod,
    trigger::Trigger,
    worker::Worker,
    workload::{Workload, WorkloadObject},
};
use crate::{job::Job, names::JOB_LABEL};

#[derive(Default)]
pub struct Children {
    pods: Cache<Child>,
    services: Cache<()>,
    workloads: Cache<Workload>,
    /// Set once a job uses Kueue, which most clusters do not have.
    needs_workloads: SetOnce<()>,
}

#[derive(PartialEq)]
enum Child {
    Worker(Arc<Worker>),
    Storage(Box<StoragePod>),
}

impl Child {
    fn read(pod: &Pod) -> Option<Self> {
        Worker::read(pod)
            .map(|worker| Self::Worker(worker.into()))
            .or_else(|| StoragePod::read(pod).map(|storage| Self::Storage(storage.into())))
    }
}

impl Children {
    /// Keeps the cache current, and triggers a reconcile of each job whose children change.
    pub async fn watch(&self, client: Client, namespace: Option<&str>, trigger: Trigger) {
        let services = scoped::<PartialObjectMeta<Service>>(&client, namespace);
        let workloads = async {
            self.needs_workloads.wait().await;
            self.workloads.watch(scoped::<WorkloadObject>(&client, namespace), Workload::read, trigger.clone()).await;
        };
        tokio::select! {
            () = self.pods.watch(scoped::<Pod>(&client, namespace), Child::read, trigger.clone()) => {}
            () = self.services.watch(services, |_| Some(()), trigger.clone()) => {}
            () = workloads => {}
        }
    }

    pub fn start_watching_workloads(&self) {
        self.needs_workloads.set(()).ok();
    }

    pub fn workloads(&self, job: &Job) -> Option<BTreeMap<String, Arc<Workload>>> {
        self.workloads.listed.get()?;
        Some(self.workloads.for_job(job).into_iter().map(|workload| (workload.name.clone(), workload)).collect())
    }

    /// Waits until the cache has been filled.
    pub async fn listed(&self) {
        self.pods.listed.wait().await;
        self.services.listed.wait().await;
    }

    pub fn pods(&self, job: &Job) -> (Vec<Arc<Worker>>, Vec<StoragePod>) {
        let (mut workers, mut storage) = (Vec::new(), Vec::new());
        for child in self.pods.for_job(job) {
            match &*child {
                Child::Worker(worker) => workers.push(worker.clone()),
                Child::Storage(pod) => storage.push(StoragePod::clone(pod)),
            }
        }
        workers.sort_by_key(|worker| worker.id);
        (workers, storage)
    }

    pub fn has_service(&self, job: &Job) -> bool {
        !self.services.for_job(job).is_empty()
    }
}

fn scoped<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

/// A namespace and a name.
type Key = (String, String);
type Entries<T> = BTreeMap<Key, Entry<T>>;

#[derive(PartialEq)]
struct Entry<T> {
    job: String,
    job_uid: String,
    summary: Arc<T>,
}

struct Cache<T> {
    entries: Mutex<Entries<T>>,
    listed: SetOnce<()>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: Mutex::default(), listed: SetOnce::new() }
    }
}

impl<T: PartialEq> Cache<T> {
    fn entries(&self) -> MutexGuard<'_, Entries<T>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the summaries of a job's children. A child's name starts with its job's name, so they are adjacent in
    /// the map.
    fn for_job(&self, job: &Job) -> Vec<Arc<T>> {
        (self.entries().range((job.namespace.clone(), job.name.clone())..))
            .take_while(|((namespace, name), _)| *namespace == job.namespace && name.starts_with(&job.name))
            .filter(|(_, entry)| entry.job_uid == job.uid)
            .map(|(_, entry)| entry.summary.clone())
            .collect()
    }

    async fn watch<K>(&self, api: Api<K>, summarize: fn(&K) -> Option<T>, mut trigger: Trigger)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let entry = |object: &K| {
            let owner = object.owner_references().iter().find(|owner| owner.controller == Some(true))?;
            Some(Entry { job: owner.name.clone(), job_uid: owner.uid.clone(), summary: summarize(object)?.into() })
        };
        let config = watcher::Config::default().labels(JOB_LABEL).page_size(200);
        let mut events = pin!(watcher::watcher(api, config).default_backoff());
        let mut listing = Entries::new();
        while let Some(event) = events.next().await {
            let mut changed = HashSet::new();
            match event {
                Ok(Event::Apply(object)) => changed = self.set(key(&object), entry(&object)),
                Ok(Event::Delete(object)) => changed = self.set(key(&object), None),
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => listing.extend(entry(&object).map(|entry| (key(&object), entry))),
                Ok(Event::InitDone) => changed = self.replace(mem::take(&mut listing)),
                Err(error) => warn!("could not watch {}: {error}", K::plural(&())),
            }
            for (namespace, job) in changed {
                if trigger.send(ObjectRef::new_with(&job, Job::resource()).within(&namespace)).await.is_err() {
                    return;
                }
            }
        }
    }

    /// Inserts or removes one entry. Returns the jobs whose children changed.
    fn set(&self, key: Key, entry: Option<Entry<T>>) -> HashSet<Key> {
        let mut entries = self.entries();
        let old = entries.remove(&key);
        let owners = old.iter().chain(&entry).map(|entry| (key.0.clone(), entry.job.clone()));
        let changed = if old == entry { HashSet::new() } else { owners.collect() };
        entries.extend(entry.map(|entry| (key, entry)));
        changed
    }

    /// Replaces all entries. Returns the jobs whose children may have changed.
    fn replace(&self, listing: Entries<T>) -> HashSet<Key> {
        let mut entries = self.entries();
        let old = mem::replace(&mut *entries, listing);
        // Setting the flag again after a later listing fails, which is harmless.
        let _ = self.listed.set(());
        old.iter().chain(&*entries).map(|((namespace, _), entry)| (namespace.clone(), entry.job.clone())).collect()
    }
}
