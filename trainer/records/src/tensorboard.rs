//! TensorBoard's event files: `Event` messages in TFRecord frames. They hold scalars and images, against agent steps.

use std::time::{Duration, SystemTime};

use prost::Message;

use crate::Line;

pub const FOLDER: &str = "tensorboard";
/// TensorBoard follows only the newest file of a folder, so pictures have a folder of their own.
pub const PICTURES_FOLDER: &str = "tensorboard/pictures";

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
    value: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    #[prost(message, optional, tag = "4")]
    image: Option<Image>,
}

#[derive(Message)]
struct Image {
    #[prost(uint32, tag = "1")]
    height: u32,
    #[prost(uint32, tag = "2")]
    width: u32,
    /// The number of channels.
    #[prost(uint32, tag = "3")]
    colorspace: u32,
    #[prost(bytes, tag = "4")]
    png: Vec<u8>,
}

/// Returns a new event file's path in the run folder, and its header. The name holds the time, because TensorBoard
/// reads a folder's files in order of name.
pub fn new_file(folder: &str) -> (String, Vec<u8>) {
    let now = now();
    let event = Event { wall_time: now.as_secs_f64(), file_version: Some("brain.Event:2".into()), ..Event::default() };
    (format!("{folder}/events.out.tfevents.{}.rljob.{:09}", now.as_secs(), now.subsec_nanos()), frame(&event))
}

/// Returns the framed event to append for `line`.
pub fn event(line: &Line) -> Vec<u8> {
    let scalars =
        line.scalars().into_iter().map(|(tag, value)| Value { tag, simple_value: Some(value as f32), image: None });
    let step = line.progress.env_steps as i64;
    let summary = Some(Summary { value: scalars.collect() });
    frame(&Event { wall_time: now().as_secs_f64(), step, summary, file_version: None })
}

/// Returns the framed event for an RGB image.
pub fn picture_event(name: &str, env_steps: u64, [height, width]: [u32; 2], png: &[u8]) -> Vec<u8> {
    let image = Some(Image { height, width, colorspace: 3, png: png.into() });
    let summary = Some(Summary { value: vec![Value { tag: name.into(), simple_value: None, image }] });
    frame(&Event { wall_time: now().as_secs_f64(), step: env_steps as i64, summary, file_version: None })
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Encodes an event as a TFRecord: its length and its bytes, each followed by a masked CRC-32C.
fn frame(event: &Event) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let message = event.encode_to_vec();
    let length = (message.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &message, &checksum(&message)].concat()
}
