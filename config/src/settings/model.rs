//! The settings of the network.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub encoder: Encoder,
    /// The file of a user-supplied encoder, which replaces `encoder`.
    pub encoder_file: Option<String>,
    /// The widths of the layers after the encoder. With `None`, they are chosen for the encoder once the spaces are
    /// known.
    pub hidden: Option<Vec<u32>>,
    /// The activation of the hidden layers. With `None`, it is chosen for the encoder.
    pub activation: Option<Activation>,
    pub memory: Memory,
    pub memory_size: u32,
    /// Whether the value function has a network of its own.
    pub separate_value: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Encoder {
    Auto,
    Mlp,
    NatureCnn,
    ImpalaResnet,
    CausalConv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Activation {
    Tanh,
    Relu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Memory {
    None,
    Lstm,
    Gru,
}
