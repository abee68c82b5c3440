//! `rljob export`: traces a checkpoint's policy, and passes it to the embedded exporter, which runs in Python.

use std::{
    env, fs, io, path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use rljob_agent::{ActionSelection, Job};
use rljob_config::{
    Settings,
    redact::hide_secrets,
    request::{Export, Origin},
    worker::PYTHON_VAR,
};
use rljob_core::{
    seed::Key,
    space::{Leaf, Space, Spaces},
};
use serde_json::{Value, json};

use super::{
    python::{override_interpreter, python_env_config},
    trained::TrainedAgent,
};
use crate::environments;

macro_rules! modules {
    ($($name:literal)*) => {
        [$((concat!($name, ".py"), include_str!(concat!("../../../python/rljob/export/", $name, ".py")))),*]
    };
}

const PACKAGE: &str = "_rljob_export";
const MODULES: [(&str, &str); 7] = modules!("__init__" "__main__" "actions" "files" "graph" "observations" "signature");

pub async fn export(request: Export) -> Result<Origin> {
    let TrainedAgent { agent, mut settings, spaces, origin } = TrainedAgent::load(&request.subject).await?;
    override_interpreter(&mut settings, request.subject.python.as_deref());
    let selection = if request.subject.sample { ActionSelection::Sample } else { ActionSelection::Greedy };
    let job = Job { settings: &settings, spaces: &spaces };
    let mut structure = json!({
        "spaces": spaces,
        "observations": describe_leaves(&spaces.observation),
        "actions": describe_leaves(&spaces.action),
    });
    structure["interface"] = interface(&settings, &spaces, origin.env_steps)?;
    let mut env_config = json!(python_env_config(&settings, origin.env_steps).map(|env_config| env_config.to_json()));
    hide_secrets("", &mut env_config);
    structure["encoderFile"] = json!(settings.model.encoder_file.as_ref().map(path::absolute).transpose()?);
    structure["sample"] = json!(request.subject.sample);
    structure["origin"] = json!({"environment": origin.environment, "updates": origin.updates, "envSteps": origin.env_steps, "recipe": env_config});

    if let Some(python) = settings.python_agent() {
        structure["publicKwargs"] = json!(python.kwargs);
        hide_secrets("", &mut structure["publicKwargs"]);
        rljob_agent::python_runtime()?.export(job, &agent.snapshot()?, &structure.to_string(), &request.folder)?;
        return Ok(origin);
    }
    let traced = rljob_agent::builder(&settings).export(job, selection, &agent.snapshot()?)?;
    structure["stateSize"] = json!(traced.state_size);
    structure["readsReward"] = json!(traced.reads_reward);
    structure["encoderInputWidths"] = json!(traced.user_encoder.as_ref().map(|call| &call.widths));

    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let scratch_path = |name: &str| scratch.path().join(name);
    fs::create_dir(scratch_path(PACKAGE))?;
    MODULES.iter().try_for_each(|(name, source)| fs::write(scratch_path(PACKAGE).join(name), source))?;
    fs::write(scratch_path("structure.json"), structure.to_string())?;
    traced.save(scratch.path())?;

    let python = request.subject.python.or(env::var(PYTHON_VAR).ok()).unwrap_or("python3".into());
    let bootstrap =
        format!("import runpy, sys; sys.path[0] = sys.argv[1]; runpy.run_module({PACKAGE:?}, {{}}, '__main__')");
    let mut command = Command::new(&python);
    command.args(["-c", &bootstrap]).arg(scratch.path()).arg(&request.folder).stdin(Stdio::null()).stdout(io::stderr());
    let status = command.status().with_context(|| format!("cannot run {python}; name a Python with --python"))?;
    if !status.success() {
        bail!(
            fs::read_to_string(scratch_path("error")).unwrap_or(format!("the exporter failed in {python} ({status})"))
        );
    }
    Ok(origin)
}

fn describe_leaves(space: &Space) -> Vec<Value> {
    let describe = |leaf: &Leaf<'_>| json!({"path": leaf.path, "shape": leaf.shape, "dtype": leaf.dtype.name()});
    space.leaves().iter().map(describe).collect()
}

/// Returns how the environment's spaces map to the model's, or null if they are the same. A checkpoint of the first
/// release does not record that mapping, so the environment is created to find it.
fn interface(settings: &Settings, spaces: &Spaces, env_steps: u64) -> Result<Value> {
    let mut text = spaces.interface.clone();
    if text.is_none() && settings.environment.python.is_some() {
        let advice = "so this policy counts discrete values from 0, and takes and gives them flat";
        match environments::make(settings, Default::default(), env_steps, &[Key(0)], 1) {
            Ok(env) if env.spaces().to_string() == spaces.to_string() => text.clone_from(&env.spaces().interface),
            Ok(env) => eprintln!("warning: the environment now has {}, {advice}", env.spaces()),
            Err(error) => eprintln!("warning: the environment cannot be made, {advice}: {error}"),
        }
    }
    Ok(text.map_or(Ok(Value::Null), |text| serde_json::from_str(&text))?)
}
