//! The settings of the environment, of evaluation and of the user's files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::defaults;

/// The only built-in environment that takes keyword arguments.
pub const SYNTHETIC: &str = "Synthetic-v0";
pub const PIN_PAD: &str = "PinPad-v0";

/// The most entries in `environment.infoKeys`.
pub const MAX_INFO_KEYS: usize = 16;

/// Keyword arguments of a Python call.
pub type Kwargs = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Environment {
    /// The environment's id, or else the name of its factory.
    pub id: String,
    /// The keyword arguments of a native environment.
    #[serde(default, skip_serializing_if = "Kwargs::is_empty")]
    pub kwargs: Kwargs,
    /// `None` for a native environment.
    pub python: Option<PythonEnvironment>,
}

impl Environment {
    pub fn info_keys(&self) -> &[String] {
        self.python.as_ref().map_or(&[], |python| &python.info_keys)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PythonEnvironment {
    pub provider: PythonProvider,
    /// Whether [`Environment::id`] names a function.
    pub factory: bool,
    pub kwargs: Kwargs,
    pub wrappers: Vec<Wrapper>,
    pub atari_preprocessing: bool,
    /// Whether the manifest sets `atariPreprocessing: true` explicitly.
    #[serde(default)]
    pub expects_atari: bool,
    pub pixels: Option<Pixels>,
    pub info_keys: Vec<String>,
    /// The Python interpreter. `None` selects the one on `PATH`.
    pub interpreter: Option<String>,
    pub step_timeout_seconds: f64,
    pub start_timeout_seconds: f64,
    pub max_restarts: u32,
}

impl PythonEnvironment {
    /// Returns the default settings for an environment of `provider`.
    pub fn new(provider: PythonProvider) -> Self {
        Self {
            provider,
            factory: false,
            kwargs: Kwargs::new(),
            wrappers: Vec::new(),
            atari_preprocessing: true,
            expects_atari: false,
            pixels: None,
            info_keys: Vec::new(),
            interpreter: None,
            step_timeout_seconds: defaults::STEP_TIMEOUT_SECONDS,
            start_timeout_seconds: defaults::START_TIMEOUT_SECONDS,
            max_restarts: defaults::MAX_RESTARTS,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PythonProvider {
    Gymnasium,
    EnvPool,
    PettingZoo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wrapper {
    /// A class in gymnasium.wrappers, or any callable as `module:Name`. Its first argument is the environment.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The wrapper's other arguments.
    #[serde(default)]
    #[schemars(schema_with = "schemaless")]
    pub kwargs: Option<Kwargs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pixels {
    /// The width of a frame.
    #[schemars(range(min = 1, max = 2048))]
    pub width: u32,
    /// The height of a frame.
    #[schemars(range(min = 1, max = 2048))]
    pub height: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    pub environments: u32,
    pub episodes_per_environment: u32,
    #[serde(default = "default_max_steps")]
    pub max_steps: u64,
    pub interval_seconds: f64,
    pub final_timeout_seconds: f64,
    /// Keyword arguments that override the environment's.
    pub kwargs: Kwargs,
}

fn default_max_steps() -> u64 {
    defaults::EVALUATION_MAX_STEPS
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// A ConfigMap in the job's namespace. Every worker has its keys as files, on the Python path.
    #[schemars(length(max = 253))]
    pub config_map: String,
}

/// Returns a schema that accepts any mapping. For a pod template, the full schema would make the CRD too large for
/// `kubectl apply`.
pub fn schemaless(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
