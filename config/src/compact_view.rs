//! Serializes a [`View`] with its lists run-length encoded. A worker's configuration then grows with the number of learners
//! that have restarted or are left out, and not with the number of learners.

use std::iter;

use rljob_membership::View;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompactView {
    number: u32,
    replicas: u32,
    /// Each run is a length and a value.
    attempts: Vec<(usize, u32)>,
    member_since: Vec<(usize, u32)>,
    restarts: u64,
}

pub fn serialize<S: Serializer>(view: &View, serializer: S) -> Result<S::Ok, S::Error> {
    let runs = |values: &[u32]| values.chunk_by(PartialEq::eq).map(|run| (run.len(), run[0])).collect();
    let View { number, replicas, restarts, .. } = *view;
    CompactView { number, replicas, attempts: runs(&view.attempts), member_since: runs(&view.member_since), restarts }
        .serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<View, D::Error> {
    let CompactView { number, replicas, attempts, member_since, restarts } = Deserialize::deserialize(deserializer)?;
    let values =
        |runs: Vec<(usize, u32)>| runs.into_iter().flat_map(|(length, value)| iter::repeat_n(value, length)).collect();
    Ok(View { number, replicas, attempts: values(attempts), member_since: values(member_since), restarts })
}
