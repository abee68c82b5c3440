//! Finds the files that are installed with this program, and restarts it in Python for an agent that is written in Python.

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::PathBuf, process::Command, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use rljob_config::{Settings, worker::PYTHON_VAR};

/// The folder of the Python package from that of the binary: in a wheel or an image, and in a checkout.
const PACKAGE_FOLDERS: [&str; 2] = ["..", "../../trainer/python/rljob"];
/// The script in that package which loads the extension module.
const SCRIPT: &str = "host/__main__.py";
/// The extension module, which lies beside the binary.
const EXTENSION: &str = "librljob_native.so";

static ARGUMENTS: OnceLock<Vec<OsString>> = OnceLock::new();

pub fn set_arguments(arguments: Vec<OsString>) {
    ARGUMENTS.get_or_init(|| arguments);
}

fn is_in_python() -> bool {
    rljob_agent::python_runtime().is_ok()
}

/// Returns the path of the `rljob-trainer` binary, even if this process is Python.
pub fn binary() -> Result<PathBuf> {
    Ok(if is_in_python() { ARGUMENTS.wait()[0].clone().into() } else { env::current_exe()? })
}

/// Returns the folder of the `rljob` package that belongs to this binary.
pub fn package() -> Result<PathBuf> {
    let folder = binary()?.with_file_name("");
    let package = PACKAGE_FOLDERS.iter().map(|path| folder.join(path)).find(|path| path.join(SCRIPT).is_file());
    let advice = "install the rljob wheel, or run the binary where `make build` put it";
    let package =
        package.with_context(|| format!("rljob's Python package is not with {}; {advice}", folder.display()))?;
    ensure!(folder.join(EXTENSION).is_file(), "{EXTENSION} is not in {}; {advice}", folder.display());
    Ok(package.canonicalize()?)
}

/// If the job's agent is written in Python, replaces this process with an interpreter that runs the same command. The
/// process keeps its id and the files that it inherited.
pub fn enter_python(settings: &Settings, interpreter: Option<&str>) -> Result<()> {
    if settings.python_agent().is_none() || is_in_python() {
        return Ok(());
    }
    let python = interpreter.map(OsString::from).or(env::var_os(PYTHON_VAR)).unwrap_or("python3".into());
    let mut command = Command::new(&python);
    command.arg("-u").arg(package()?.join(SCRIPT)).arg(binary()?).args(&ARGUMENTS.wait()[1..]);
    // Otherwise the order of a set of strings differs between ranks, and with it the order of a model's parts.
    if env::var_os("PYTHONHASHSEED").is_none() {
        command.env("PYTHONHASHSEED", "0");
    }
    Err(command.exec()).with_context(|| {
        format!("algorithm.python needs {}; put it on PATH, or name another Python in {PYTHON_VAR}", python.display())
    })
}
