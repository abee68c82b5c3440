//! TensorBoard's event files: `Event` messages in TFRecord frames. Only scalars are written, against agent steps.

use std::time::{Duration, SystemTime};

use prost::Message;

use crate::Line;

pub const FOLDER: &str = "tensorboard";

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

/// A new file's path in the run folder, and its first bytes. TensorBoard reads a folder's files in order of name.
pub fn begin() -> (String, Vec<u8>) {
    let now = now();
    let event = Event { wall_time: now.as_secs_f64(), file_version: Some("brain.Event:2".into()), ..Event::default() };
    (format!("{FOLDER}/events.out.tfevents.{}.rljob.{:09}", now.as_secs(), now.subsec_nanos()), frame(&event))
}

/// What to append for a line.
pub fn event(line: &Line) -> Vec<u8> {
    let scalars = line.scalars().into_iter().map(|(tag, value)| Scalar { tag, simple_value: Some(value as f32) });
    let (step, summary) = (line.progress.env_steps as i64, Some(Summary { value: scalars.collect() }));
    frame(&Event { wall_time: now().as_secs_f64(), step, summary, file_version: None })
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn frame(event: &Event) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let message = event.encode_to_vec();
    let length = (message.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &message, &checksum(&message)].concat()
}
