//! The operator's command line.

use std::net::IpAddr;

use clap::{ArgAction, Parser, builder::NonEmptyStringValueParser, value_parser};
use rljob_crds::status::Images;

use crate::render::Visitors;

/// Runs the RLJobs of a Kubernetes cluster.
#[derive(Debug, Parser)]
#[command(name = "rljob-operator", version)]
pub struct Options {
    /// The image of workers that ask for no GPU.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    trainer_image: String,
    /// The image of workers that ask for a GPU.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    trainer_cuda_image: String,
    /// The imagePullPolicy of both.
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    trainer_pull_policy: String,
    /// How often a training job's progress is read and written to its status.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=3600))]
    pub(crate) progress_seconds: u64,
    /// Acts only while it holds the Lease of this name in its own namespace, so that several replicas can run.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub(crate) lease: Option<String>,
    /// Whether each job gets a NetworkPolicy that admits only its own pods and the operator's.
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    network_policy: bool,
    /// The address that serves /healthz and /readyz.
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) health_address: IpAddr,
    /// The port that serves them.
    #[arg(long, default_value_t = 8081)]
    pub(crate) health_port: u16,
}

impl Options {
    pub(crate) fn visitors(&self, namespace: &str) -> Option<Visitors> {
        self.network_policy.then(|| Visitors { operator_namespace: namespace.into() })
    }

    pub(crate) fn images(&self) -> Images {
        Images {
            cpu: self.trainer_image.clone(),
            cuda: self.trainer_cuda_image.clone(),
            pull_policy: self.trainer_pull_policy.clone(),
        }
    }
}
