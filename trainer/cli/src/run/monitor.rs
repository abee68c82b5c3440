//! Polls the learners, for the display, the supervisor and `metrics.jsonl`.

use std::{convert::Infallible, fs::File, io::Write, time::Duration};

use rljob_crds::{
    outcome::{Outcome, Progress},
    reading::Reading,
};
use rljob_proto::poll::{Poll, Poller};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval},
};

use super::display::Display;

const POLL_PERIOD: Duration = Duration::from_millis(250);
const POLLS_PER_LINE: u32 = 4;

pub struct Monitor<'a> {
    poller: Poller,
    /// Given up after a failed write, which may have left half a line.
    file: Option<&'a File>,
    display: &'a Display,
    last: watch::Sender<Reading>,
}

impl<'a> Monitor<'a> {
    pub fn new(poller: Poller, file: &'a File, display: &'a Display) -> Self {
        Self { poller, file: Some(file), display, last: watch::Sender::default() }
    }

    /// The latest also stands in for the last word of a learner that left none.
    pub fn readings(&self) -> watch::Receiver<Reading> {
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
            let actors = self.last.borrow().actors;
            self.append(progress, actors, &metrics);
        }
    }

    fn append(&mut self, progress: &Progress, actors: u32, metrics: &[(String, f64)]) {
        let Some(mut file) = self.file else { return };
        if let Err(error) = file.write_all(line(progress, actors, metrics).as_bytes()) {
            self.display.note(&format!("cannot write metrics.jsonl, so training goes on without it: {error}"));
            self.file = None;
        }
    }
}

fn line(progress: &Progress, actors: u32, metrics: &[(String, f64)]) -> String {
    let mut line = json!(progress);
    line["actors"] = json!(actors);
    for (name, value) in metrics {
        if line.get(name).is_none() {
            line[name] = json!(value);
        }
    }
    format!("{line}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_json_and_keeps_its_progress_whatever_the_metrics_are() {
        let metrics = [("updates", -1.0), ("losses/entropy", 0.5), ("losses/value_loss", f64::NAN)];
        let metrics = metrics.map(|(name, value)| (name.to_owned(), value));
        let line: serde_json::Value =
            serde_json::from_str(&line(&Progress { updates: 3, ..Progress::default() }, 1, &metrics)).unwrap();
        assert_eq!(json!([line["updates"], line["losses/entropy"], line["losses/value_loss"]]), json!([3, 0.5, null]));
    }
}
