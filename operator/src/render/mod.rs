//! The manifests of a job's Service, Secret, ConfigMap, NetworkPolicy, PodDisruptionBudget, PodGroup, Workloads,
//! claim and pods.

mod config;
mod disruption;
mod gang;
mod gpus;
mod metadata;
mod network;
mod own_trainer;
mod pod;
mod quantity;
mod storage;
mod workload;

pub use self::{
    config::{files, secret},
    disruption::budget,
    gang::{pod_group, pod_group_version},
    network::{IngressPeers, limits_egress, opens_grpc, policy, service},
    pod::{INVALID_TEMPLATE, PodBuilder, invalid_template},
    quantity::parse as parse_quantity,
    storage::claim,
    workload::{add_placement, workload},
};
