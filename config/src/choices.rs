//! The enums that both the defaults and the settings are written in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Identifies an algorithm, without its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlgorithmKind {
    Impala,
    Ppo,
    A2c,
    A3c,
    Dqn,
    R2d2,
    Sac,
    Dreamer,
    Director,
    Python,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    Learner,
    Actor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ValueNetwork {
    Shared,
    Separate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReplayItems {
    Steps,
    Unrolls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorldModelSize {
    #[serde(rename = "tiny")]
    Tiny,
    #[serde(rename = "1m")]
    M1,
    #[serde(rename = "12m")]
    M12,
    #[serde(rename = "50m")]
    M50,
    #[serde(rename = "200m")]
    M200,
}
