//! Polls a learner for progress, for the display and `metrics.jsonl`.

use std::{collections::HashMap, convert::Infallible, fs::File, io::Write, time::Duration};

use rljob_crds::outcome::{Outcome, Progress};
use rljob_proto::{
    auth::Connection,
    v1::{GetProgressRequest, Report, control_client::ControlClient},
};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::display::Display;

const POLL_PERIOD: Duration = Duration::from_millis(250);
const POLLS_PER_LINE: u32 = 4;
const POLL_DEADLINE: Duration = Duration::from_secs(5);

pub struct Monitor<'a> {
    client: ControlClient<Connection>,
    /// Given up after a failed write, which may have left half a line.
    file: Option<File>,
    display: &'a Display,
    last: Report,
}

impl<'a> Monitor<'a> {
    pub fn new(client: ControlClient<Connection>, file: File, display: &'a Display) -> Self {
        Self { client, file: Some(file), display, last: Report::default() }
    }

    pub async fn watch(&mut self) -> Infallible {
        let mut ticks = interval(POLL_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut polls = 0;
        loop {
            ticks.tick().await;
            let report = match timeout(POLL_DEADLINE, self.client.get_progress(GetProgressRequest {})).await {
                Ok(Ok(report)) => report.into_inner(),
                // The learner has ended, and the supervisor is about to say why.
                Ok(Err(_)) => continue,
                Err(_) => {
                    self.display.show(None, "learner-0 is not answering");
                    continue;
                }
            };
            let progress = report.progress.clone().map(Progress::from);
            self.display.show(progress.as_ref(), &report.waiting);
            self.last = report;
            if let Some(progress) = progress.filter(|progress| progress.updates > 0) {
                if polls % POLLS_PER_LINE == 0 {
                    self.append(&progress);
                }
                polls += 1;
            }
        }
    }

    /// The latest answer, which stands in for the last word of a learner that left none.
    pub fn last(&self) -> &Report {
        &self.last
    }

    /// Writes the last line, unless there was no update.
    pub fn finish(mut self, progress: &Progress, learners: &[Outcome]) {
        if let Some(learner) = learners.iter().find(|learner| !learner.metrics.is_empty()) {
            self.last.metrics = learner.metrics.clone().into_iter().collect();
        }
        if progress.updates > 0 {
            self.append(progress);
        }
    }

    fn append(&mut self, progress: &Progress) {
        let Some(file) = &mut self.file else { return };
        if let Err(error) = file.write_all(line(progress, &self.last.metrics).as_bytes()) {
            self.display.note(&format!("cannot write metrics.jsonl, so training goes on without it: {error}"));
            self.file = None;
        }
    }
}

fn line(progress: &Progress, metrics: &HashMap<String, f64>) -> String {
    let mut line = json!(progress);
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
        let metrics = metrics.map(|(name, value)| (name.to_owned(), value)).into();
        let line: serde_json::Value =
            serde_json::from_str(&line(&Progress { updates: 3, ..Progress::default() }, &metrics)).unwrap();
        assert_eq!(json!([line["updates"], line["losses/entropy"], line["losses/value_loss"]]), json!([3, 0.5, null]));
    }
}
