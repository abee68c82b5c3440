//! Reads Kueue's decisions from a Workload.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use kube::{Resource, ResourceExt, core::NamespaceResourceScope};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cause::Cause,
    names::{KUEUE_GROUP, KUEUE_VERSION, Role},
};

/// A Workload as the API server sends it.
#[derive(Clone, Debug, Deserialize)]
pub struct WorkloadObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Resource for WorkloadObject {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Workload".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        KUEUE_GROUP.into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        KUEUE_VERSION.into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "workloads".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub priority: i64,
    requested: BTreeMap<Role, u32>,
    /// The pods whose quota the job has given back.
    reclaimed: BTreeMap<Role, u32>,
    is_active: bool,
    pub conditions: Vec<Condition>,
    /// The quota that is reserved for each role. It is empty while the Workload waits.
    pub assignments: BTreeMap<Role, Assignment>,
    /// The name and message of an admission check that has not passed.
    unready_check: Option<String>,
}

/// What Kueue has granted to the pods of one role.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub count: u32,
    /// The ResourceFlavors whose nodes the pods must run on.
    pub flavors: Vec<String>,
    /// The labels, annotations, node selectors and tolerations that admission checks ask for.
    pub updates: Vec<Value>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Reads a list of names of pod sets with counts.
fn counts(list: &Value) -> BTreeMap<Role, u32> {
    items(list)
        .filter_map(|set| Some((set["name"].as_str()?.parse().ok()?, set["count"].as_u64()?.try_into().ok()?)))
        .collect()
}

impl Workload {
    pub fn read(object: &WorkloadObject) -> Option<Self> {
        let WorkloadObject { spec, status, .. } = object;
        let checks = || items(&status["admissionChecks"]);
        let (requested, reclaimed) = (counts(&spec["podSets"]), counts(&status["reclaimablePods"]));
        let assignment = |granted: &Value| {
            let is_same_set = |other: &&Value| other["name"] == granted["name"];
            let role = granted["name"].as_str()?.parse().ok()?;
            let needed = requested.get(&role)?.saturating_sub(reclaimed.get(&role).copied().unwrap_or(0));
            let flavors = granted["flavors"].as_object().into_iter().flatten();
            let assignment = Assignment {
                count: granted["count"].as_u64().map_or(needed, |count| count.min(needed.into()) as u32),
                flavors: flavors.filter_map(|(_, flavor)| Some(flavor.as_str()?.into())).collect(),
                updates: checks()
                    .flat_map(|check| items(&check["podSetUpdates"]))
                    .filter(is_same_set)
                    .cloned()
                    .collect(),
            };
            Some((role, assignment))
        };
        let unready_check = checks()
            .find(|check| check["state"] != "Ready")
            .map(|check| ["name", "message"].map(|field| check[field].as_str().unwrap_or_default()).join(": "));
        let assignments = items(&status["admission"]["podSetAssignments"]).filter_map(assignment).collect();
        Some(Self {
            name: object.name_any(),
            uid: object.uid()?,
            resource_version: object.resource_version()?,
            priority: spec["priority"].as_i64().unwrap_or(0),
            requested,
            reclaimed,
            is_active: spec["active"] != false,
            conditions: serde_json::from_value(status["conditions"].clone()).unwrap_or_default(),
            assignments,
            unready_check,
        })
    }

    pub fn requested(&self, role: Role) -> u32 {
        self.requested.get(&role).copied().unwrap_or(0)
    }

    /// Returns the number of workers, from index 0, that have quota.
    pub fn granted(&self, role: Role) -> u32 {
        self.assignments.get(&role).map_or(0, |assignment| assignment.count)
    }

    /// Returns whether it asks for exactly these learners, and for no more actors than these.
    pub fn fits(&self, learners: u32, actors: u32) -> bool {
        self.reclaimed.is_empty() && self.requested(Role::Learner) == learners && self.requested(Role::Actor) <= actors
    }

    pub fn condition(&self, kind: &str, value: bool) -> Option<&Condition> {
        let status = if value { "True" } else { "False" };
        self.conditions.iter().find(|condition| condition.type_ == kind && condition.status == status)
    }

    fn cause(&self, kind: &str, value: bool) -> Option<Cause> {
        self.condition(kind, value).map(|condition| Cause::new(&condition.reason, &condition.message))
    }

    /// Returns why Kueue has taken the quota back.
    pub fn eviction(&self) -> Option<Cause> {
        self.cause("Evicted", true)
    }

    pub fn is_admitted(&self) -> bool {
        self.condition("Admitted", true).is_some() && self.eviction().is_none() && !self.assignments.is_empty()
    }

    /// Returns whether the Workload has no quota and has not been deactivated.
    pub fn is_in_queue(&self) -> bool {
        self.is_active && self.assignments.is_empty()
    }

    /// Returns Kueue's own reason for not admitting the Workload.
    pub fn wait_cause(&self) -> Option<Cause> {
        let check = self.unready_check.as_ref().map(|check| Cause::new("AdmissionCheck", check));
        self.cause("QuotaReserved", false).or(self.eviction()).or(check)
    }
}
