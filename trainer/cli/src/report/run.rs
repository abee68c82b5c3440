//! Reads what a report needs from a run folder.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rljob_config::folder::Change;
use rljob_crds::manifest;
use rljob_records::{Line, METRICS, picture_path};
use serde_json::Value;

use crate::{layout, text::print_error};

/// Longer runs are downsampled evenly, to between half this number of lines and this number.
const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_PICTURE_BYTES: u64 = 8 << 20;
/// The name and the caption of each picture that a run may have.
const PICTURES: [(&str, &str); 2] = [
    ("predictions", "Real frames, above those that the model predicts from the first few and the actions"),
    ("goals", "Real frames, above the goal that the manager would most likely choose in each"),
];

pub struct Run {
    pub name: String,
    pub lines: Vec<Line>,
    /// The number of lines of metrics that could not be parsed.
    pub unreadable: usize,
    /// The contents of `summary.json`, or `null` until the run has ended.
    pub summary: Value,
    pub settings: Value,
    pub manifest: Option<String>,
    pub changes: Vec<Change>,
    /// The caption and the PNG file of each picture.
    pub pictures: Vec<(&'static str, Vec<u8>)>,
}

impl Run {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(METRICS);
        let summary = layout::read_json(folder, layout::SUMMARY);
        ensure!(
            path.is_file() || summary.is_object(),
            "{}: has no {METRICS}; name a folder that `rljob run` or `rljob fetch` wrote",
            folder.display()
        );
        if !summary.is_object() && folder.join(layout::SUMMARY).exists() {
            print_error(format_args!("warning: {}: {} is damaged, and is left out", folder.display(), layout::SUMMARY));
        }
        let mut history = History::default();
        if path.is_file() {
            history.read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        let settings = layout::read_json(folder, layout::PLAN)["settings"].clone();
        let written =
            layout::read(folder, layout::MANIFEST).and_then(|text| manifest::load(text.as_bytes(), &[]).ok()?.pop());
        // Secrets are hidden, because reports are meant to be shared.
        let mut shown = written.map_or(settings.clone(), |entry| entry.object);
        rljob_config::redact::hide_secrets("", &mut shown);
        Ok(Self {
            name: folder.display().to_string(),
            unreadable: history.unreadable,
            lines: history.finish(),
            summary,
            manifest: shown.is_object().then(|| manifest::yaml(&shown)),
            settings,
            changes: layout::changes(folder),
            pictures: PICTURES
                .iter()
                .filter_map(|&(name, caption)| Some((caption, read_picture(folder, name)?)))
                .collect(),
        })
    }
}

fn read_picture(folder: &Path, name: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(folder.join(picture_path(name))).ok()?.take(MAX_PICTURE_BYTES).read_to_end(&mut bytes).ok()?;
    bytes.starts_with(b"\x89PNG").then_some(bytes)
}

/// The downsampled lines of `metrics.jsonl`.
#[derive(Default)]
struct History {
    kept: Vec<Line>,
    /// The latest line, if it is not in `kept`.
    last: Option<Line>,
    /// One line in every `2^halvings` is kept.
    halvings: u32,
    count: usize,
    unreadable: usize,
}

impl History {
    fn read(&mut self, path: &Path) -> std::io::Result<()> {
        let mut file = BufReader::new(File::open(path)?);
        let mut text = Vec::new();
        while file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? > 0 {
            match serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)) {
                Ok(line) => self.add(line),
                Err(_) => self.unreadable += usize::from(!text.trim_ascii().is_empty()),
            }
            text.clear();
        }
        Ok(())
    }

    fn add(&mut self, line: Line) {
        // If the run went back to a checkpoint, the lines after that checkpoint are dropped.
        let steps = line.progress.env_steps;
        self.kept.truncate(self.kept.partition_point(|earlier| earlier.progress.env_steps <= steps));
        self.last = None;
        if self.count.is_multiple_of(1 << self.halvings) {
            self.kept.push(line)
        } else {
            self.last = Some(line)
        }
        self.count += 1;
        if self.kept.len() > MAX_LINES {
            self.kept = std::mem::take(&mut self.kept).into_iter().step_by(2).collect();
            self.halvings += 1;
        }
    }

    fn finish(self) -> Vec<Line> {
        self.kept.into_iter().chain(self.last).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(steps: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut history = History::default();
        for env_steps in steps {
            let mut line = Line::default();
            line.progress.env_steps = env_steps;
            history.add(line);
        }
        history.finish().iter().map(|line| line.progress.env_steps).collect()
    }

    #[test]
    fn a_long_run_is_downsampled_evenly_and_keeps_its_end() {
        assert_eq!(kept(0..=5003), (0..=5000).step_by(8).chain([5003]).collect::<Vec<_>>());
    }

    #[test]
    fn what_a_rollback_undid_is_left_out_and_a_pause_is_not() {
        assert_eq!(kept([1, 2, 2, 5, 6, 3, 4]), [1, 2, 2, 3, 4]);
    }
}
