//! `rljob export`: describes a checkpoint's policy to the embedded exporter, which runs in Python.

use std::{
    env, fs, io, path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use rljob_agent::Description;
use rljob_crds::{
    errand::{Export, Origin},
    worker::PYTHON_VAR,
};
use serde_json::json;

use super::Trained;

macro_rules! modules {
    ($($name:literal)*) => {
        [$((concat!($name, ".py"), include_str!(concat!("../../../python/rljob/export/", $name, ".py")))),*]
    };
}

const PACKAGE: &str = "_rljob_export";
const MODULES: [(&str, &str); 6] = modules!("__init__" "__main__" "actions" "files" "observations" "tower");

pub async fn export(errand: Export) -> Result<Origin> {
    let Trained { agent, settings, spaces, origin } = Trained::load(&errand.subject).await?;
    let Description { mut structure, values } = agent.describe(&spaces)?;
    structure["encoderFile"] = json!(settings.model.encoder_file.map(path::absolute).transpose()?);
    structure["sample"] = json!(errand.subject.sample);
    structure["origin"] = json!({"environment": origin.environment, "updates": origin.updates});

    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let place = |name: &str| scratch.path().join(name);
    fs::create_dir(place(PACKAGE))?;
    MODULES.iter().try_for_each(|(name, source)| fs::write(place(PACKAGE).join(name), source))?;
    fs::write(place("structure.json"), structure.to_string())?;
    fs::write(place("values"), bytemuck::cast_slice(&values))?;

    let python = errand.subject.python.or(env::var(PYTHON_VAR).ok()).unwrap_or("python3".into());
    let start =
        format!("import runpy, sys; sys.path[0] = sys.argv[1]; runpy.run_module({PACKAGE:?}, {{}}, '__main__')");
    let mut command = Command::new(&python);
    command.args(["-c", &start]).arg(scratch.path()).arg(&errand.folder).stdin(Stdio::null()).stdout(io::stderr());
    let status = command.status().with_context(|| format!("cannot run {python}; name a Python with --python"))?;
    if !status.success() {
        bail!(fs::read_to_string(place("error")).unwrap_or(format!("the exporter failed in {python} ({status})")));
    }
    Ok(origin)
}
