//! The spec of the experiment tracker that a job reports to.

use rljob_config::settings::{Service, Tracking};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The experiment or the project of a job that names none.
const DEFAULT_PROJECT: &str = "rljob";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrackingSpec {
    /// An MLflow server. It needs the Python package mlflow or mlflow-skinny.
    pub mlflow: Option<MlflowSpec>,
    /// Weights & Biases. It needs the Python package wandb.
    pub wandb: Option<WandbSpec>,
    /// A Secret in the job's namespace whose keys become the learners' variables, such as WANDB_API_KEY or
    /// MLFLOW_TRACKING_TOKEN. A local run passes on its own variables.
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MlflowSpec {
    /// The server, as in http://mlflow.tools:5000. Left out, it is the variable MLFLOW_TRACKING_URI.
    #[schemars(length(max = 1024))]
    pub uri: Option<String>,
    /// The experiment, which is created if it does not exist. Default: rljob.
    #[schemars(length(max = 250))]
    pub experiment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WandbSpec {
    /// The project, which is created if it does not exist. Default: rljob.
    #[schemars(length(max = 128))]
    pub project: Option<String>,
    /// The team or user that owns the project. Left out, it is the key's default.
    #[schemars(length(max = 128))]
    pub entity: Option<String>,
}

impl TrackingSpec {
    pub(crate) fn resolve(&self) -> Tracking {
        let or_default = |name: Option<String>| name.unwrap_or(DEFAULT_PROJECT.into());
        let service = match (self.mlflow.clone(), self.wandb.clone().unwrap_or_default()) {
            (Some(MlflowSpec { uri, experiment }), _) => Service::Mlflow { uri, experiment: or_default(experiment) },
            (None, WandbSpec { project, entity }) => Service::Wandb { project: or_default(project), entity },
        };
        Tracking { service, secret_name: self.secret_name.clone() }
    }
}
