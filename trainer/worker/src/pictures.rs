//! The thread that writes an agent's pictures to the job's storage. Training never waits for it.

use std::{sync::Arc, thread, time::Duration};

use anyhow::Result;
use rljob_checkpoint::{Server, Store};
use rljob_core::picture::Picture;
use rljob_learner::LearnerStatus;
use rljob_records::{picture_path, tensorboard};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub fn start(server: Option<Server>, folder: &str, status: Arc<LearnerStatus>) {
    // The learner itself reports a storage that cannot be opened.
    let Ok(store) = Store::open_through(server.as_ref(), folder) else { return };
    let work = move || -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        loop {
            thread::sleep(POLL_INTERVAL);
            if let Some((env_steps, pictures)) = status.take_pictures()
                && let Err(error) = runtime.block_on(write(&store, env_steps, &pictures))
            {
                tracing::warn!("the pictures of step {env_steps} are not stored: {error:#}");
            }
        }
    };
    thread::Builder::new().name("pictures".into()).spawn(work).ok();
}

/// Replaces the PNG file of each picture, and adds one event file for TensorBoard.
async fn write(store: &Store, env_steps: u64, pictures: &[Picture]) -> Result<()> {
    let (events_path, mut events) = tensorboard::new_file(tensorboard::PICTURES_FOLDER);
    for Picture { name, width, height, rgb } in pictures {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, *width, *height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(rgb)?;
        events.extend(tensorboard::picture_event(name, env_steps, [*height, *width], &file));
        store.write(&picture_path(name), file.into()).await?;
    }
    Ok(store.write(&events_path, events.into()).await?)
}
