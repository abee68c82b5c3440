//! The wheel, and a new user's first manifest. `make install-check` runs the slower checks of installation.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rljob_config::defaults::ALGORITHMS;
use rljob_tests::{
    local::{python, rljob},
    manifests,
    programs::{repository, run, succeed},
};
use serde_json::{Value, json};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Installs the wheel without its dependencies in a new virtual environment, and returns its `site-packages`.
fn install(venv: &Path) -> PathBuf {
    succeed(python().args(["-m", "venv", "--without-pip"]).arg(venv));
    let mut pip = Command::new(repository().join(".venv/bin/pip"));
    pip.arg("--python").arg(venv).args(["install", "--no-index", "--no-deps", "--find-links"]);
    let installed = run(pip.arg(repository().join("target/dist")).arg(format!("rljob=={VERSION}")), "");
    installed.unwrap_or_else(|why| panic!("run `make wheel`: {why}"));
    site_packages(venv)
}

fn site_packages(venv: &Path) -> PathBuf {
    let script = "import sysconfig; print(sysconfig.get_path('purelib'))";
    succeed(Command::new(venv.join("bin/python")).args(["-c", script])).trim().into()
}

#[test]
fn the_wheel_trains_with_no_variable_set_and_refuses_another_torch() {
    let scratch = tempfile::tempdir().unwrap();
    let venv = scratch.path().join("a venv");
    let example = repository().join("examples/custom-env/job.yaml");
    let packages = install(&venv);
    let call = |program: &str, arguments: &[&str]| {
        run(Command::new(venv.join("bin").join(program)).env_clear().current_dir(scratch.path()).args(arguments), "")
    };
    let train = || call("rljob", &["run", example.to_str().unwrap(), "--set=stop.envSteps=4096", "--output=run"]);
    assert!(train().unwrap_err().contains("rljob needs torch 2.11, and"));
    assert!(call("kubectl-rljob", &["--help"]).unwrap().contains("Usage: kubectl rljob"));
    assert!(venv.join("share/bash-completion/completions/rljob").is_file());
    // Run directly, the binary does not find the libtorch that it was built against either.
    let direct = run(
        Command::new(packages.join("rljob/bin/rljob")).env_clear().arg("run").arg(&example).current_dir(scratch.path()),
        "",
    );
    // Any worker may be the first to fail.
    let why = direct.unwrap_err();
    assert!(why.contains("(WrongTorch): ") && why.contains(": rljob-trainer needs torch 2.11"), "{why}");

    // Sharing the project's packages stands in for installing the dependencies again.
    fs::write(packages.join("shared.pth"), site_packages(&repository().join(".venv")).to_str().unwrap()).unwrap();
    assert!(train().unwrap().contains("Complete (EnvStepsReached)"));
    assert!(call("rljob", &["eval", "run"]).unwrap().contains("over 10 episodes"));
    call("rljob", &["init", "--algorithm=python", "--output=agent.yaml"]).unwrap();
    let settings = ["--set=stop.envSteps=4096", "--set=learners.cpuRanks=2"];
    assert!(call("rljob", &[&["run", "agent.yaml"], &settings[..]].concat()).unwrap().contains("Complete (EnvSteps"));

    fs::create_dir(packages.join("torch")).unwrap();
    fs::write(packages.join("torch/__init__.py"), "").unwrap();
    fs::write(packages.join("torch/version.py"), "__version__ = '2.1.1+cpu'").unwrap();
    let why = train().unwrap_err();
    assert!(why.contains("has torch 2.1.1+cpu") && why.contains("pip install 'torch==2.11.*'"), "{why}");
}

#[test]
fn every_part_has_one_version_and_one_torch() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    assert!(read("charts/rljob/Chart.yaml").contains(&format!("\nversion: {VERSION}\nappVersion: {VERSION}\n")));
    assert!(read("trainer/python/pyproject.toml").contains(&format!("version = \"{VERSION}\"")));
    for pin in read("requirements/build.txt").lines().filter(|line| !line.starts_with('#')) {
        let times = read("pyproject.toml").matches(&format!("{pin:?}")).count();
        assert_eq!(times, 1 + usize::from(pin.starts_with("torch==")), "{pin}");
    }
}

#[test]
fn init_writes_a_valid_manifest_whose_values_are_the_defaults() {
    let settings = |manifest: &str| {
        let plan =
            run(rljob().args(["plan", "-", "--json"]), manifest).unwrap_or_else(|why| panic!("{why}\n{manifest}"));
        serde_json::from_str::<Value>(&plan).unwrap()["settings"].take()
    };
    for (defaults, id) in ALGORITHMS.iter().zip(["CartPole-v1", "Pendulum-v1", "my_pkg.envs:3D_Maze-v0", "true"]) {
        let manifest = succeed(rljob().args(["init", id, "--algorithm", defaults.algorithm]));
        let spec = json!({"environment": {"id": id}, "algorithm": {defaults.algorithm: {}}, "stop": {"seconds": 1}});
        let bare =
            json!({"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "a"}, "spec": spec});
        assert_eq!(settings(&manifest), settings(&bare.to_string()));
        let hints = ["kwargs:", "meanReturn:", "seconds:", "envsPerActor:", "storage:", "  claimName:"];
        settings(&hints.iter().fold(manifest, |text, hint| text.replace(&format!("# {hint}"), hint)));
    }
    assert_eq!(settings(&succeed(rljob().args(["init", "ALE/Pong-v5"])))["training"]["rewardClip"], 1.);
    assert!(run(rljob().args(["init", "--name=Not A Name"]), "").unwrap_err().contains("metadata.name"));

    let folder = tempfile::tempdir().unwrap();
    let write = |id| run(rljob().current_dir(folder.path()).args(["init", id, "-o", "job.yaml"]), "");
    write("Acrobot-v1").unwrap();
    assert!(write("Pendulum-v1").unwrap_err().contains("job.yaml exists"));
    assert!(fs::read_to_string(folder.path().join("job.yaml")).unwrap().contains("name: acrobot\n"));
    assert_eq!(fs::read_to_string(folder.path().join("rljob.schema.json")).unwrap(), succeed(rljob().arg("schema")));
}

#[test]
fn jsonschema_accepts_the_examples_and_rejects_mistakes() {
    let objects = manifests::examples()
        .into_iter()
        .map(|path| rljob_crds::manifest::load(fs::File::open(path).unwrap(), &[]).unwrap().remove(0).object);
    let script = "import copy, json, sys; from jsonschema import Draft7Validator as Validator\n\
                  Validator.check_schema(schema := json.load(open('crds/rljob.schema.json')))\n\
                  for job in json.load(sys.stdin):\n    Validator(schema).validate(job)\n    \
                  for mistake in [{'learningrate': 1}, {'learningRate': 0}, {'precision': 'f16'}, {'seed': 'a'}]:\n        \
                  assert not Validator(schema).is_valid(job | {'spec': job['spec'] | {'training': mistake}}), mistake";
    run(python().args(["-c", script]), &objects.collect::<Value>().to_string()).unwrap();
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let script = r#"source /dev/stdin; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _rljob rljob "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let completions = succeed(rljob().args(["completions", "bash"]));
    let complete =
        |words: &[&str]| run(Command::new("bash").args(["-c", script, "-", "rljob"]).args(words), &completions);
    assert_eq!(complete(&["exp"]).unwrap(), "export\n");
    assert_eq!(complete(&["submit", "--fol"]).unwrap(), "--follow\n");
}
