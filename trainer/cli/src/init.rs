//! `rljob init`: writes a first manifest, whose comments point to the settings that are most often changed.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::PossibleValuesParser;
use rljob_config::{
    Settings,
    defaults::{ALGORITHMS, DIRECTOR, DREAMER, PYTHON},
    settings::Memory,
};
use rljob_crds::{RLJob, crd, manifest, spec::MAX_NAME_LENGTH};
use serde_json::json;

use crate::text::{print_error, print_line, write_stdout};

const SCHEMA: &str = "rljob.schema.json";
/// The starting points of an agent in Python: the module's name, its class and its text.
const AGENTS: [(&str, &str, &str); 2] = [
    ("ppo", "PPO", include_str!("../../../examples/python-agents/ppo.py")),
    ("dqn", "DQN", include_str!("../../../examples/python-agents/dqn.py")),
];
/// The mean return at which each task counts as solved. The default settings reach it.
const SOLVED_RETURNS: [(&str, f64); 2] = [("CartPole-v1", 475.), ("Acrobot-v1", -100.)];

#[derive(clap::Args)]
pub struct Init {
    /// An id such as CartPole-v1, ALE/Pong-v5 or my_module:MyEnv-v0. With sac, the default is Pendulum-v1
    #[arg(default_value = "CartPole-v1", default_value_if("algorithm", "sac", "Pendulum-v1"))]
    environment: String,
    /// impala is the fastest; dqn, r2d2, sac, dreamer and director replay experience, and need the fewest steps; python is your own agent,
    /// for which ppo.py and dqn.py are written as starting points
    #[arg(short, long, default_value = ALGORITHMS[0].algorithm,
        value_parser = PossibleValuesParser::new(ALGORITHMS.map(|defaults| defaults.algorithm)))]
    algorithm: String,
    /// With --algorithm python, the starting point that the manifest trains [default: ppo]
    #[arg(long, value_parser = PossibleValuesParser::new(AGENTS.map(|agent| agent.0)))]
    agent: Option<String>,
    /// What implements the environment [default: native if it is built in, and otherwise gymnasium]
    #[arg(long, value_parser = ["native", "gymnasium", "envpool", "pettingzoo"])]
    provider: Option<String>,
    /// The job's name [default: from the environment]
    #[arg(long)]
    name: Option<String>,
    /// Write this new file, with the JSON Schema beside it, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        ensure!(self.agent.is_none() || self.factory().is_some(), "--agent needs --algorithm python");
        let text = self.text()?;
        let Some(path) = self.output.as_ref().filter(|path| *path != "-") else {
            self.write_agents(Path::new(""))?;
            return write_stdout(text.as_bytes());
        };
        let mut file = File::create_new(path).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => anyhow!("{} exists; name another file, or delete it", path.display()),
            _ => anyhow!("cannot write {}: {error}", path.display()),
        })?;
        write!(file, "# yaml-language-server: $schema={SCHEMA}\n{text}")?;
        self.write_agents(&path.with_file_name(""))?;
        let schema = path.with_file_name(SCHEMA);
        fs::write(&schema, crd::json_schema()).with_context(|| format!("cannot write {}", schema.display()))?;
        print_line(format_args!("Wrote {0}, and {SCHEMA} for your editor. Train with: rljob run {0}", path.display()));
        Ok(())
    }

    /// Returns `algorithm.python.factory`, or `None` for a built-in algorithm.
    fn factory(&self) -> Option<String> {
        let (module, class, _) =
            AGENTS.iter().find(|agent| Some(agent.0) == self.agent.as_deref()).unwrap_or(&AGENTS[0]);
        (self.algorithm == PYTHON.algorithm).then(|| format!("{module}:{class}"))
    }

    /// Writes the starting points of an agent in Python. A file that exists may be the user's work, so it is kept.
    fn write_agents(&self, folder: &Path) -> Result<()> {
        for (module, _, text) in AGENTS.iter().filter(|_| self.factory().is_some()) {
            let path = folder.join(module).with_extension("py");
            match File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
                Ok(()) => print_error(format_args!("Wrote {}", path.display())),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    print_error(format_args!("Kept {}, which exists", path.display()));
                }
                Err(error) => bail!("cannot write {}: {error}", path.display()),
            }
        }
        Ok(())
    }

    /// Returns `--name`, or else a valid job name derived from the environment's id.
    fn name(&self) -> String {
        let task = self.environment.rsplit([':', '/', '.']).next().unwrap_or_default();
        let is_version = |(_, version): &(&str, &str)| version.bytes().all(|byte| byte.is_ascii_digit());
        let task = task.rsplit_once("-v").or(task.rsplit_once("_v")).filter(is_version).map_or(task, |(task, _)| task);
        let name = task.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let name: String = name.chars().skip_while(|c| !c.is_ascii_alphabetic()).take(MAX_NAME_LENGTH).collect();
        let name = Some(name.trim_end_matches('-')).filter(|name| !name.is_empty()).unwrap_or("job");
        self.name.clone().unwrap_or(name.into())
    }

    /// Returns the job with every optional field at its default.
    fn default_job(&self) -> Result<RLJob> {
        let environment = json!({"id": self.environment, "provider": self.provider});
        let algorithm = json!({&self.algorithm: {"factory": self.factory()}});
        let mut spec = json!({"environment": environment, "algorithm": algorithm, "stop": {"envSteps": 1}});
        if self.factory().is_none() {
            spec["algorithm"][&self.algorithm] = json!({});
        } else if self.agent.as_deref() == Some("dqn") {
            spec["replay"] = json!({});
        }
        let text = manifest::portable(&json!({"metadata": {"name": self.name()}, "spec": spec}));
        let mut entries = manifest::load(text.as_bytes(), &[]).map_err(|problem| anyhow!("{problem}"))?;
        entries.remove(0).job.map_err(|problems| anyhow!("{problems}"))
    }

    fn text(&self) -> Result<String> {
        let settings = self.default_job()?.spec.resolve();
        let trains_on_unrolls = settings.trains_on_unrolls();
        let Settings { training, actors, environment, model, replay, .. } = settings;
        let scalar = |text: &str| manifest::yaml(&json!(text)).trim_end().to_owned();
        let is_atari = self.environment.starts_with("ALE/") || self.environment.contains("NoFrameskip");
        let provider = self.provider.iter().map(|provider| format!("    provider: {provider}\n")).collect::<String>();
        let kwargs = match environment.python {
            Some(_) => "    # kwargs: {}  # passed to the environment's constructor\n",
            None => "",
        };
        let goal = match SOLVED_RETURNS.iter().find(|(id, _)| *id == self.environment) {
            Some((_, goal)) => format!("meanReturn: {goal}"),
            None => "# meanReturn: 100".into(),
        };
        let clip = match is_atari {
            true => "    rewardClip: 1  # as usual for Atari; returns are still the game's score\n",
            false => "",
        };
        let memory = match model.memory {
            Memory::None if !trains_on_unrolls => "",
            Memory::None => "    memory: none  # lstm or gru, where one observation does not show all\n",
            Memory::Lstm | Memory::Gru => "    memory: lstm  # or gru\n",
        };
        let (algorithm, model, rate) = match self.factory() {
            Some(factory) => (
                format!(
                    "python:\n      factory: {factory}  # module:Class, in a file beside this one\n      \
                     kwargs: {{}}  # passed to the class, as in {{learning_rate: 0.0003}}"
                ),
                "  # On a cluster, the agent's file travels in a ConfigMap:\n  # files: {configMap: agent}  \
                 # kubectl create configmap agent --from-file=FILE.py\n"
                    .into(),
                String::new(),
            ),
            None if [DREAMER.algorithm, DIRECTOR.algorithm].contains(&self.algorithm.as_str()) => (
                format!(
                    "{}: {{size: tiny}}  # for a CPU; or 1m, 12m, 50m or 200m, which have other defaults below",
                    self.algorithm
                ),
                String::new(),
                format!("    learningRate: {}\n", training.learning_rate.start),
            ),
            None => (
                format!(
                    "{}: {{}}  # one of {}; settings such as discount go in the braces",
                    self.algorithm,
                    ALGORITHMS.map(|defaults| defaults.algorithm).join(", ")
                ),
                format!(
                    "  model:\n    encoder: auto  # follows the observations; or mlp, natureCnn, impalaResnet, \
                     causalConv\n{memory}"
                ),
                format!("    learningRate: {}\n", training.learning_rate.start),
            ),
        };
        let replay_section = replay.map(|replay| {
            format!(
                "  replay:\n    capacity: {}  # steps, over all ranks; `rljob plan FILE` prints their memory\n    \
                 minSize: {}  # steps before the first update\n    \
                 samplesPerInsert: {}  # steps trained on for each step collected\n",
                replay.capacity, replay.min_size, replay.samples_per_insert
            )
        });
        let steps = match replay {
            _ if is_atari => 10_000_000,
            None if environment.python.is_none() => 10_000_000,
            Some(_) if !trains_on_unrolls || self.algorithm == DREAMER.algorithm => 200_000,
            _ => 1_000_000,
        };
        Ok(format!(
            include_str!("init.template"),
            name = scalar(&self.name()),
            id = scalar(&self.environment),
            provider = provider,
            kwargs = kwargs,
            algorithm = algorithm,
            steps = steps,
            model = model,
            whole_unrolls = if trains_on_unrolls { "; a multiple of unrollLength" } else { "" },
            replay = replay_section.unwrap_or_default(),
            goal = goal,
            unroll = training.unroll_length,
            batch = training.batch_size,
            rate = rate,
            clip = clip,
            environments = actors.envs_per_actor,
        ))
    }
}
