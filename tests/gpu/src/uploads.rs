//! Checks large uploads, which use a separate stream and pinned memory that is soon reused.

use anyhow::Result;
use rljob_torch::device::{staging_buffer, upload};
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

const UPLOADS: i32 = 64;
/// `ROWS` by `COLUMNS` values take 1 MiB, the smallest upload that uses the copy stream.
const ROWS: i64 = 256;
const COLUMNS: i64 = 1024;

/// Counts the uploads that arrive corrupted. The host does not synchronize until the end. In the first half the device
/// is idle, so a kernel that did not wait for its copy would overtake it. In the second half, products of `side` by
/// `side` matrices keep the kernels far behind the copies, so memory that was reused too soon would be overwritten.
pub fn measure(device: Device, side: i64) -> Result<Value> {
    let (load, mut wrong, mut bytes) = (Tensor::f_ones([side, side], (Kind::Float, device))?, Vec::new(), 0);
    for mark in 1..=UPLOADS {
        let mut host = staging_buffer([ROWS << (mark % 4), COLUMNS], Kind::Int, device)?;
        drop(host.f_fill_(i64::from(mark))?);
        bytes += host.numel() * size_of::<i32>();
        let uploaded = upload(host, device)?;
        if mark > UPLOADS / 2 {
            drop(load.f_mm(&load)?);
        }
        wrong.push(uploaded.f_ne(i64::from(mark))?.f_any()?);
    }
    let wrong = Tensor::f_stack(&wrong, 0)?.f_sum(Kind::Int64)?.f_int64_value(&[])?;
    Ok(json!({"uploads": UPLOADS, "wrong": wrong, "bytes": bytes}))
}
