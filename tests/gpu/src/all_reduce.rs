//! Checks all-reduce and broadcast between two processes, through the trainer's collective.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rljob_torch::{Collective, Member, ProcessGroup, Store};
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

const VALUES: i64 = 1 << 22;

/// A rendezvous store with one file for each key.
struct FileStore(PathBuf);

impl FileStore {
    fn file(&self, key: &str) -> PathBuf {
        self.0.join(key.replace('/', "-"))
    }
}

impl Store for FileStore {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        let temporary = self.file(&format!("{key}.tmp"));
        fs::write(&temporary, value).and_then(|()| fs::rename(temporary, self.file(key))).is_ok()
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        let deadline = Instant::now() + timeout;
        loop {
            match fs::read(self.file(key)) {
                Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
                read => return read.ok(),
            }
        }
    }
}

pub fn measure(device: Device, rank: usize, folder: &Path) -> Result<Value> {
    let member =
        Member { rank, size: 2, address: Ipv4Addr::LOCALHOST.into(), device, timeout: Duration::from_secs(45) };
    let mut group = ProcessGroup::join(Arc::new(FileStore(folder.into())), member)?;
    let mut fastest = Duration::MAX;
    for kind in [Kind::Double, Kind::Float, Kind::Float, Kind::Float] {
        let ramp = Tensor::arange(VALUES, (kind, device));
        let (mut summed, mut copied) = (&ramp * (rank as f64 + 1.), &ramp + rank as f64);
        group.broadcast(&mut copied, 0)?;
        ensure!(copied.equal(&ramp), "the broadcast is wrong");
        let start = Instant::now();
        group.all_reduce(&mut summed)?;
        ensure!(summed.equal(&(ramp * 3.)), "the sum is wrong");
        fastest = fastest.min(start.elapsed());
    }
    group.final_barrier();
    // The check includes shutting the group down.
    drop(group);
    rljob_torch::check_gpus()?;
    Ok(json!({"bytesPerSecond": 4. * VALUES as f64 / fastest.as_secs_f64()}))
}
