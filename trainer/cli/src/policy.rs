//! `rljob eval` and `rljob export`: taking a run's result away.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanCount;
use rljob_config::request::{self, Evaluate, Evaluated, Origin, Subject};
use serde_json::json;

use crate::{
    figures::named_means,
    layout,
    text::{count, decimal, emit, say},
    trainer,
};

#[derive(clap::Args)]
struct Checkpoint {
    /// A run folder or one of its checkpoints, or the URI of either
    #[arg(value_name = "DIR")]
    location: String,
    /// Take the checkpoint with the best mean return, not the newest
    #[arg(long)]
    best: bool,
    /// Draw actions as in training, rather than take the likeliest
    #[arg(long)]
    sample: bool,
    /// A folder with the job's Python modules or encoder file, if they have moved
    #[arg(long, value_name = "DIR")]
    files: Vec<PathBuf>,
    /// The Python interpreter to use
    #[arg(long, value_name = "PROGRAM")]
    python: Option<String>,
}

impl Checkpoint {
    /// Where results go unless the user says: the run folder, or else the current one.
    fn home(&self) -> PathBuf {
        let path = Path::new(&self.location);
        let runs = [path.to_owned(), path.join("../..")];
        let run = runs.into_iter().find(|run| run.join(layout::PLAN).is_file() || layout::has_checkpoint(run));
        run.map_or(".".into(), |run| if run == path { run } else { run.canonicalize().unwrap_or(run) })
    }

    fn ask<T: serde::de::DeserializeOwned, E: serde::Serialize>(
        self,
        verb: &str,
        errand: impl FnOnce(Subject) -> E,
    ) -> Result<T> {
        let (home, path) = (self.home(), Path::new(&self.location));
        ensure!(
            self.location.contains("://") || path.is_dir(),
            "{}: is not a folder; name a run folder",
            self.location
        );
        if let Some(absent) = self.files.iter().find(|folder| !folder.is_dir()) {
            bail!("--files {}: is not a folder", absent.display());
        }
        let is_one = path.parent().is_some_and(|parent| parent.ends_with(layout::CHECKPOINTS)) && home != path;
        ensure!(!(self.best && is_one), "--best: {} is one checkpoint; name its run folder", self.location);
        let plan = layout::read_json(&home, layout::PLAN);
        let earlier = plan["fileFolders"].as_array().into_iter().flatten().filter_map(|it| it.as_str().map(Into::into));
        let folders = self.files.into_iter().chain([home.join(layout::FILES)]).chain(earlier).chain([".".into()]);
        let folders: Vec<_> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();

        // A local run with storage.uri keeps its checkpoints there.
        let summary = layout::read_json(path, layout::SUMMARY);
        let latest = summary["checkpoint"]["latest"].as_str().filter(|_| !layout::has_checkpoint(path));
        let stored = latest
            .and_then(|latest| latest.rsplit_once(&format!("/{}/", layout::CHECKPOINTS)))
            .filter(|it| it.0.contains("://"));
        let location = stored.map_or(self.location, |(run, _)| run.into());
        let subject = Subject { location, best: self.best, sample: self.sample, python: self.python };
        trainer::ask(verb, &errand(subject), &folders)
    }
}

fn introduce(origin: &Origin) {
    let Origin { checkpoint, environment, updates, env_steps } = origin;
    say(format_args!(
        "{checkpoint}: {environment} after {} steps and {} updates",
        HumanCount(*env_steps),
        HumanCount(*updates)
    ));
}

#[derive(clap::Args)]
pub struct Eval {
    #[command(flatten)]
    checkpoint: Checkpoint,
    /// How many episodes to play
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    episodes: u32,
    /// The seed of the environments, and of --sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Give up if an episode goes on for longer than this
    #[arg(long, value_name = "STEPS", default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    max_steps: u64,
    /// Also record an episode, as .mp4 or .gif [default: episode.mp4 in the run folder]
    #[arg(long, value_name = "FILE")]
    video: Option<Option<PathBuf>>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let video = self.video.map(|named| named.unwrap_or_else(|| self.checkpoint.home().join("episode.mp4")));
        let draft = video.as_deref().map(draft_of).transpose()?;
        let Evaluated { origin, returns, episode_length, agent_returns, info } =
            self.checkpoint.ask("evaluate", |subject| Evaluate {
                subject,
                episodes: self.episodes,
                seed: self.seed,
                most_steps: self.max_steps,
                video: draft.as_ref().map(|draft| draft.to_path_buf()),
            })?;
        if let Some((draft, video)) = draft.zip(video.as_ref()) {
            ensure!(draft.metadata()?.len() > 0, "the video could not be encoded; ffmpeg's words are above");
            draft.persist(video).with_context(|| format!("cannot write {}", video.display()))?;
        }

        let episodes = returns.len() as f64;
        let mean = returns.iter().sum::<f64>() / episodes;
        let deviation = (returns.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / episodes).sqrt();
        let [least, most] = [f64::min, f64::max].map(|pick| returns.iter().copied().fold(f64::NAN, pick));
        if self.json {
            let mut all = json!({"meanReturn": mean, "stdReturn": deviation, "minReturn": least, "maxReturn": most,
                "episodes": returns.len(), "returns": returns, "episodeLength": episode_length,
                "agentReturns": agent_returns, "info": info, "video": video.as_deref().map(Path::to_string_lossy)});
            all.as_object_mut()
                .into_iter()
                .for_each(|all| all.extend(json!(origin).as_object().cloned().unwrap_or_default()));
            return emit(format!("{all:#}\n").as_bytes());
        }
        introduce(&origin);
        let [mean, deviation, least, most] = [mean, deviation, least, most].map(decimal);
        let played = count(returns.len() as u32, "episode");
        say(format_args!(
            "Mean return {mean} ± {deviation} (standard deviation) over {played}, from {least} to {most}"
        ));
        let (agents, info) = (named_means(&agent_returns), named_means(&info));
        for (what, means) in [("Mean length", episode_length.map(decimal)), ("By agent", agents), ("Info", info)] {
            means.iter().for_each(|means| say(format_args!("{what}: {means}")));
        }
        video.iter().for_each(|video| say(format_args!("Video: {}", video.display())));
        Ok(())
    }
}

/// A file beside the video, so that a failure costs no earlier one.
fn draft_of(video: &Path) -> Result<tempfile::TempPath> {
    let format = video.extension().and_then(|it| it.to_str()).filter(|format| ["mp4", "gif"].contains(format));
    let format = format.with_context(|| format!("--video {}: must end in .mp4 or .gif", video.display()))?;
    let folder = std::path::absolute(video)?.with_file_name("");
    let (suffix, mut draft) = (format!(".{format}"), tempfile::Builder::new());
    let draft = draft.suffix(&suffix).make_in(&folder, |path| std::fs::File::create_new(path));
    Ok(draft.with_context(|| format!("--video: cannot write to {}", folder.display()))?.into_temp_path())
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    checkpoint: Checkpoint,
    /// The folder for policy.pt, policy.onnx and policy.json [default: export/ in the run folder]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let folder = self.output.unwrap_or_else(|| self.checkpoint.home().join("export"));
        introduce(&self.checkpoint.ask("export", |subject| request::Export { subject, folder: folder.clone() })?);
        for (file, what) in [("pt", "torch.jit.load"), ("onnx", "any ONNX runtime"), ("json", "its inputs and outputs")]
        {
            say(format_args!("Wrote {}, for {what}", folder.join("policy").with_extension(file).display()));
        }
        Ok(())
    }
}
