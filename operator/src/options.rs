//! The operator's command line.

use std::{collections::BTreeSet, net::IpAddr};

use clap::{ArgAction, Parser, builder::NonEmptyStringValueParser, value_parser};
use rljob_crds::{ClusterDefaults, status::Images};
use rljob_telemetry::logs::Format;

use crate::render::IngressPeers;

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
    /// The imagePullPolicy of both images.
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    trainer_pull_policy: String,
    /// A Secret, in each job's namespace, with which the images are pulled. May be repeated.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    trainer_pull_secret: Vec<String>,
    /// Serves only this namespace, and needs no right outside it. May be repeated. Left out, it serves all.
    #[arg(long = "namespace", value_name = "NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    namespaces: Vec<String>,
    /// A namespace whose pods the NetworkPolicies admit to the workers' metrics. May be repeated.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    metrics_namespace: Vec<String>,
    /// The chart's values jobDefaults and namespaceJobDefaults, as one JSON object.
    #[arg(long, value_name = "JSON", default_value = "{}")]
    pub(crate) job_defaults: ClusterDefaults,
    /// The format of the operator's log, and of the logs of the jobs that it starts.
    #[arg(long, value_enum, default_value_t)]
    pub log_format: Format,
    /// How often a training job's progress is read and written to its status.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=3600))]
    pub(crate) progress_seconds: u64,
    /// Acts only while it holds the Lease of this name in its own namespace, so that several replicas can run.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub(crate) lease: Option<String>,
    /// The Secret in its own namespace that holds the key from which jobs' tokens are derived. It is created if it is absent.
    #[arg(long, default_value = "rljob-operator-key", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) key_secret: String,
    /// Whether each job gets a NetworkPolicy that admits only its own pods and the operator's.
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    network_policy: bool,
    /// The cluster chooses the user and group of each pod, as OpenShift does.
    #[arg(long)]
    assigned_ids: bool,
    /// The address that serves /healthz, /readyz and /metrics.
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) health_address: IpAddr,
    /// The port that serves /healthz, /readyz and /metrics.
    #[arg(long, default_value_t = 8081)]
    pub(crate) health_port: u16,
}

impl Options {
    pub(crate) fn peers(&self, namespace: &str) -> Option<IngressPeers> {
        self.network_policy.then(|| IngressPeers {
            operator_namespace: namespace.into(),
            scrapers: self.metrics_namespace.clone(),
            is_ipv6: std::env::var("KUBERNETES_SERVICE_HOST").is_ok_and(|host| host.contains(':')),
        })
    }

    /// Returns the scopes to watch. Each is a namespace, or `None` for all namespaces.
    pub(crate) fn scopes(&self) -> BTreeSet<Option<&str>> {
        if self.namespaces.is_empty() {
            [None].into()
        } else {
            self.namespaces.iter().map(|namespace| Some(&**namespace)).collect()
        }
    }

    pub(crate) fn images(&self) -> Images {
        Images {
            cpu: self.trainer_image.clone(),
            cuda: self.trainer_cuda_image.clone(),
            pull_policy: self.trainer_pull_policy.clone(),
            pull_secrets: self.trainer_pull_secret.clone(),
            log_format: (self.log_format == Format::Json).then(|| "json".into()),
            has_assigned_ids: self.assigned_ids,
        }
    }
}
