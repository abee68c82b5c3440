//! Runs kubectl with the user's connection flags, and parses its output.

use std::{
    io::{self, ErrorKind, Write},
    process::{Child, Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, de::DeserializeOwned};

#[derive(clap::Args)]
#[command(next_help_heading = "kubectl's flags, for the commands that use a cluster")]
pub struct Flags {
    /// The namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig's context
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The kubeconfig's cluster
    #[arg(long)]
    cluster: Option<String>,
    /// The kubeconfig's user
    #[arg(long)]
    user: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate
    #[arg(long, value_name = "GROUP")]
    as_group: Vec<String>,
}

impl Flags {
    fn arguments(&self) -> Vec<String> {
        let single = [
            ("namespace", &self.namespace),
            ("context", &self.context),
            ("kubeconfig", &self.kubeconfig),
            ("cluster", &self.cluster),
            ("user", &self.user),
            ("as", &self.impersonate),
        ];
        let given = single.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
        let groups = self.as_group.iter().map(|group| ("as-group", group));
        given.chain(groups).map(|(flag, value)| format!("--{flag}={value}")).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.arguments().is_empty()
    }
}

/// kubectl's `-o`, which replaces a command's usual output.
#[derive(clap::Args)]
pub struct OutputFormat {
    /// Print the RLJob as kubectl does: json, yaml, name, wide, jsonpath=... and so on
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<String>,
}

impl OutputFormat {
    pub fn argument(&self) -> Option<String> {
        self.output.as_ref().map(|format| format!("--output={format}"))
    }
}

#[derive(Clone)]
pub struct Kubectl {
    flags: Vec<String>,
}

impl Kubectl {
    /// Combines the flags from before and after the subcommand's name.
    pub fn new(before_command: Flags, after_command: Flags) -> Self {
        Self { flags: [before_command.arguments(), after_command.arguments()].concat() }
    }

    /// Returns a copy that uses `namespace`, unless the user's flags name one.
    pub fn with_namespace(&self, namespace: Option<&str>) -> Self {
        let namespace = namespace.map(|namespace| format!("--namespace={namespace}"));
        // kubectl uses the last `--namespace`, and itself rejects an object whose namespace differs from that flag.
        Self { flags: namespace.into_iter().chain(self.flags.clone()).collect() }
    }

    /// Starts kubectl with its standard input, output and error piped.
    pub fn spawn(&self, arguments: &[&str]) -> Result<Child> {
        let mut command = Command::new("kubectl");
        command.args(&self.flags).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("this command needs kubectl; install it, and put it on PATH"),
            _ => anyhow!("cannot run kubectl: {error}"),
        })
    }

    /// Runs kubectl with `input` on standard input, and returns its standard output. Warnings go to standard error.
    pub fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut child = self.spawn(arguments)?;
        let mut stdin = child.stdin.take().context("standard input is piped")?;
        let output = thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output()
        })?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            bail!(error_message(&stderr));
        }
        io::stderr().write_all(crate::text::escape_control(&stderr).as_bytes()).ok();
        Ok(output.stdout)
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.run_with_input(arguments, b"")
    }

    /// Returns the object named `kind/name`, or `None` if it does not exist.
    pub fn get<T: DeserializeOwned>(&self, object: &str) -> Result<Option<T>> {
        let json = self.run(&["get", "--output=json", "--ignore-not-found", object])?;
        (!json.is_empty()).then(|| parse(&json, object)).transpose()
    }

    pub fn list<T: DeserializeOwned>(&self, kind: &str, selector: &str) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        Ok(parse::<List<T>>(&self.run(&["get", "--output=json", kind, selector])?, kind)?.items)
    }
}

fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(json)
        .with_context(|| format!("cannot understand {what}; use the rljob of the cluster's release"))
}

/// Returns the error in kubectl's standard error, without the log lines of its retries.
pub fn error_message(stderr: &str) -> String {
    if stderr.contains("have a resource type \"rljobs\"") || stderr.contains("no matches for kind \"RLJob\"") {
        return "this cluster has no RLJobs; install rljob's Helm chart, or choose another --context".into();
    }
    let is_log =
        |line: &&str| line.starts_with(['E', 'W']) && line.get(1..5).is_some_and(|date| date.parse::<u32>().is_ok());
    let lines: Vec<_> = stderr.trim().lines().filter(|line| !is_log(line)).collect();
    lines.join("\n").trim_start_matches("error: ").into()
}
