//! Progress as it happens: one live line on a terminal, and plain lines anywhere else.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::{Duration, Instant},
};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use rljob_config::{
    folder::Change,
    outcome::{CheckpointStatus, Progress},
    worker::Limits,
};
use rljob_supervision::poll_result::PollResult;

use crate::{
    figures::{figures, named_means},
    summary::Summary,
    text::{complain, inert, say},
};

/// Plain lines come this far apart, or sooner when the job starts or stops waiting.
const PLAIN_PERIOD: Duration = Duration::from_secs(2);

pub struct Display {
    limits: Limits,
    /// Hidden when standard output is not a terminal.
    bar: ProgressBar,
    /// When the last plain line was printed, and whether the job was waiting.
    printed: RefCell<Option<(Instant, bool)>>,
    /// The environment restarts that have been mentioned.
    restarts: Cell<u64>,
    /// What has been said of the checkpoints.
    saving: RefCell<CheckpointStatus>,
    /// Those that have been shown.
    warnings: RefCell<BTreeSet<String>>,
}

impl Display {
    /// `last_change` is one that an earlier run has announced.
    pub fn new(limits: Limits, last_change: Option<Change>) -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()).with_style(style);
        bar.set_message("starting");
        bar.tick();
        Self {
            limits,
            bar,
            printed: RefCell::default(),
            restarts: Cell::new(0),
            warnings: RefCell::default(),
            saving: RefCell::new(CheckpointStatus { last_change, ..CheckpointStatus::default() }),
        }
    }

    pub fn show(&self, reading: &PollResult) {
        let (progress, silence) = (reading.progress.as_ref(), reading.silent.first().map(|it| it.message.as_str()));
        let waiting = silence.or(reading.waiting.as_deref()).unwrap_or_default();
        reading.saving.iter().for_each(|saving| self.mention_storage(saving));
        progress.into_iter().for_each(|progress| self.mention_trouble(progress));
        let line = match progress {
            Some(progress) if waiting.is_empty() => figures(progress, &self.limits),
            Some(progress) => format!("{} steps  {waiting}", HumanCount(progress.env_steps)),
            None if waiting.is_empty() => "starting".into(),
            None => waiting.into(),
        };
        if !self.bar.is_hidden() {
            self.bar.set_message(inert(&line));
            return self.bar.tick();
        }
        let is_waiting = progress.is_none() || !waiting.is_empty();
        let mut printed = self.printed.borrow_mut();
        if printed.is_none_or(|(at, was_waiting)| was_waiting != is_waiting || at.elapsed() >= PLAIN_PERIOD) {
            *printed = Some((Instant::now(), is_waiting));
            say(line);
        }
    }

    fn mention_trouble(&self, progress: &Progress) {
        for warning in progress.warnings.iter().filter(|&warning| self.warnings.borrow_mut().insert(warning.clone())) {
            self.note(&format!("warning: {warning}"));
        }
        let count = progress.environment_restarts;
        if let Some(cause) = progress.last_environment_error.as_ref().filter(|_| count > self.restarts.replace(count)) {
            self.note(&format!("environment restart {count} (the actor's log has the traceback): {cause}"));
        }
    }

    fn mention_storage(&self, now: &CheckpointStatus) {
        let last_change = now.last_change.clone().or(self.saving.borrow().last_change.clone());
        let before = self.saving.replace(CheckpointStatus { last_change, ..now.clone() });
        let changes = [&before, now].map(|saving| saving.last_change.as_ref().map(Change::to_string));
        for (old, new, lead) in [
            (&before.damaged, &now.damaged, "warning: "),
            (&before.resumed_from, &now.resumed_from, "resumed from "),
            (&changes[0], &changes[1], "changed "),
            (&before.error, &now.error, "warning: the storage is failing, and is tried again: "),
        ] {
            new.iter().filter(|_| new != old).for_each(|news| self.note(&format!("{lead}{news}")));
        }
    }

    pub fn note(&self, note: &str) {
        self.bar.suspend(|| complain(note));
    }

    pub fn finish(&self, summary: &Summary) {
        self.bar.finish_and_clear();
        self.mention_trouble(&summary.progress);
        if summary.progress.updates > 0 {
            say(figures(&summary.progress, &self.limits));
        }
        named_means(&summary.progress.agent_returns).iter().for_each(|means| say(format_args!("By agent: {means}")));
        if let Some(saving) = &summary.checkpoint {
            self.mention_storage(saving);
            saving.latest.iter().for_each(|latest| say(format_args!("Checkpoint: {latest}")));
        }
        let verdict = format!("{:?} ({}): {}", summary.phase, summary.reason, summary.message);
        if summary.completed() { say(verdict) } else { complain(verdict) }
    }
}
