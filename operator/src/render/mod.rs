//! The manifests of a job's Service, Secret, ConfigMap, NetworkPolicy, PodGroup, claim and pods.

mod config;
mod gang;
mod gpus;
mod metadata;
mod network;
mod own_trainer;
mod pod;
mod storage;

pub use self::{
    config::{files, secret},
    gang::name_group,
    network::{IngressPeers, policy, service},
    pod::{PodBuilder, invalid_template},
    storage::claim,
};
