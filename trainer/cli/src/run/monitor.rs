//! Polls the learners, for the display, the supervisor, `metrics.jsonl` and TensorBoard.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, Write},
    path::Path,
    time::Duration,
};

use rljob_config::outcome::{Outcome, Progress};
use rljob_records::{Line, tensorboard};
use rljob_supervision::poll_result::PollResult;
use rljob_supervision::poller::{Poll, Poller};
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval},
};

use super::{display::Display, folder::Folder};

const POLL_PERIOD: Duration = Duration::from_millis(250);
const POLLS_PER_LINE: u32 = 4;

pub struct Monitor<'a> {
    poller: Poller,
    file: &'a File,
    /// TensorBoard's file, and the bytes that it starts with.
    events: Option<(File, Vec<u8>)>,
    is_failing: bool,
    folder: &'a Path,
    display: &'a Display,
    last: watch::Sender<PollResult>,
    /// Of the latest line. When the job ends, its actors leave before the last one is written.
    actors: u32,
}

impl<'a> Monitor<'a> {
    pub fn new(poller: Poller, folder: &'a Folder, display: &'a Display) -> Self {
        Self {
            poller,
            file: folder.metrics(),
            is_failing: false,
            events: None,
            folder: folder.path(),
            display,
            last: watch::Sender::default(),
            actors: 0,
        }
    }

    /// The latest also stands in for the last word of a learner that left none.
    pub fn readings(&self) -> watch::Receiver<PollResult> {
        self.last.subscribe()
    }

    pub async fn watch(&mut self, mut poll: watch::Receiver<Poll>) -> Infallible {
        let mut ticks = interval(POLL_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut polls = 0;
        loop {
            ticks.tick().await;
            let learners = poll.borrow_and_update().clone();
            let round = tokio::select! {
                round = self.poller.round(&learners) => round.cloned(),
                Ok(()) = poll.changed() => None,
            };
            let Some(reading) = round else { continue };
            self.display.show(&reading);
            if let Some(progress) = reading.progress.as_ref().filter(|progress| progress.updates > 0) {
                if polls % POLLS_PER_LINE == 0 {
                    self.append(progress, reading.actors, &reading.metrics);
                }
                polls += 1;
            }
            self.last.send_replace(reading);
        }
    }

    /// Writes the last line, unless there was no update.
    pub fn finish(mut self, progress: &Progress, learners: &[Outcome]) {
        let metrics = match learners.iter().find(|learner| !learner.metrics.is_empty()) {
            Some(learner) => learner.metrics.clone().into_iter().collect(),
            None => self.last.borrow().metrics.clone(),
        };
        if progress.updates > 0 {
            let actors = self.last.borrow().actors.max(self.actors);
            self.append(progress, actors, &metrics);
        }
    }

    fn append(&mut self, progress: &Progress, actors: u32, metrics: &[(String, f64)]) {
        self.actors = actors;
        let line = Line { progress: progress.clone(), actors, metrics: metrics.to_vec() };
        let written = append_whole(self.file, line.to_json().as_bytes()).and_then(|()| self.add_event(&line));
        let was_failing = std::mem::replace(&mut self.is_failing, written.is_err());
        if let Some(error) = written.err().filter(|_| !was_failing) {
            self.display
                .note(&format!("cannot write the metrics, so they have a gap until there is room again: {error}"));
        }
    }

    /// A run that never trains leaves no event file.
    fn add_event(&mut self, line: &Line) -> io::Result<()> {
        let (events, header) = match &mut self.events {
            Some(events) => events,
            none => {
                let (name, header) = tensorboard::begin();
                fs::create_dir_all(self.folder.join(tensorboard::FOLDER))?;
                none.insert((File::options().append(true).create(true).open(self.folder.join(name))?, header))
            }
        };
        append_whole(events, &[&header[..], &tensorboard::event(line)].concat()).map(|()| header.clear())
    }
}

/// A full disk may take only a part, which is then removed.
fn append_whole(mut file: &File, record: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all(record).inspect_err(|_| _ = file.set_len(length))
}
