//! The requests that create, update and delete a job's Workloads, and that read Kueue's cluster-wide objects.

use std::collections::{BTreeSet, HashMap};

use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    applier::{Applier, Error, ignore_stale},
    create::{classify, create, transient},
};
use crate::{
    names::{KUEUE_GROUP, KUEUE_VERSION},
    observe::CreateError,
    plan::{Decision, NewPod},
};

fn resource(group: &str, version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// Reads a cluster-wide object that the job needs.
async fn read(applier: &Applier<'_>, resource: &ApiResource, name: &str) -> Result<Value, CreateError> {
    let objects = Api::<DynamicObject>::all_with(applier.client.clone(), resource);
    let object = objects.get_opt(name).await.map_err(|error| classify(&error, None))?;
    let kind = &resource.kind;
    let missing = || transient(&format!("{kind}NotFound"), format!("there is no {kind} {name}; create it"));
    object.map(|object| object.data).ok_or_else(missing)
}

/// Returns the specs of the ResourceFlavors that `pods` were admitted to, by name.
pub async fn flavors<'a>(applier: &Applier<'_>, pods: &'a [NewPod]) -> Result<HashMap<&'a String, Value>, CreateError> {
    let (resource, mut specs) = (resource(KUEUE_GROUP, KUEUE_VERSION, "ResourceFlavor"), HashMap::new());
    for name in pods.iter().flat_map(|pod| &pod.flavors).collect::<BTreeSet<_>>() {
        specs.insert(name, read(applier, &resource, name).await?["spec"].take());
    }
    Ok(specs)
}

/// Creates the decision's Workloads. The job's own gets the priority of the job's WorkloadPriorityClass, or else
/// of its learners' PriorityClass.
pub async fn create_workloads(applier: &Applier<'_>, decision: &Decision) -> Result<(), CreateError> {
    for mut workload in decision.workloads.create.iter().cloned() {
        let first_set = &workload["spec"]["podSets"][0];
        let of_job = decision.status.queue.as_ref().and_then(|queue| queue.priority_class.as_deref());
        let own = decision.status.queue.as_ref().and_then(|queue| queue.workload.as_deref());
        let of_pods = first_set["template"]["spec"]["priorityClassName"].as_str();
        let class = (of_job.map(|name| (resource(KUEUE_GROUP, KUEUE_VERSION, "WorkloadPriorityClass"), name)))
            .or(of_pods.map(|name| (resource("scheduling.k8s.io", "v1", "PriorityClass"), name)));
        if let Some((resource, name)) = class.filter(|_| own == workload["metadata"]["name"].as_str()) {
            let reference = json!({"group": resource.group, "kind": resource.kind, "name": name});
            workload["spec"]["priority"] = read(applier, &resource, name).await?["value"].take();
            workload["spec"]["priorityClassRef"] = reference;
        }
        create(applier, "workloads", &workload, None).await?;
    }
    Ok(())
}

/// Updates and deletes Workloads. An update applies only to the version that was read, since it replaces all conditions.
pub async fn change_workloads(applier: &Applier<'_>, decision: &Decision) -> Result<(), Error> {
    let resource = resource(KUEUE_GROUP, KUEUE_VERSION, "Workload");
    let workloads = Api::<DynamicObject>::namespaced_with(applier.client.clone(), &applier.job.namespace, &resource);
    for (workload, status) in &decision.workloads.update {
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": workload.resource_version}, "status": status}));
        let result = workloads.patch_status(&workload.name, &PatchParams::default(), &patch).await;
        ignore_stale(result.map(drop), format!("update Workload {}", workload.name))?;
    }
    for workload in &decision.workloads.delete {
        let same = Preconditions { uid: Some(workload.uid.clone()), resource_version: None };
        let result = workloads.delete(&workload.name, &DeleteParams::default().preconditions(same)).await;
        ignore_stale(result.map(drop), format!("delete Workload {}", workload.name))?;
    }
    Ok(())
}
