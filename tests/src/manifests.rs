//! The corpus in `tests/manifests/`, which goes through both `rljob validate` and the API server.

use std::{fs, path::PathBuf};

use crate::programs::repository;

/// The example of autoscaling, which the `cluster` tests run.
pub const AUTOSCALING_EXAMPLE: &str = "examples/autoscaling.yaml";
/// The example of a user's own trainer, which the `cluster` tests run.
pub const OWN_TRAINER_EXAMPLE: &str = "examples/own-trainer/job.yaml";

/// A manifest that must be rejected, with the expectations from the comments above it.
pub struct BadManifest {
    pub text: String,
    pub field: String,
    /// Text that the message of `rljob validate` must contain.
    pub says: String,
    /// Text that the API server's message must contain.
    pub server: String,
}

/// Returns the paths of the RLJobs in `examples/` and its folders.
pub fn examples() -> Vec<PathBuf> {
    let list =
        |folder: PathBuf| fs::read_dir(folder).expect("the folder can be listed").flatten().map(|entry| entry.path());
    let paths = list(repository().join("examples"));
    let paths = paths.flat_map(|path| if path.is_dir() { list(path).collect() } else { vec![path] });
    let is_a_job = |path: &PathBuf| fs::read_to_string(path).is_ok_and(|text| text.contains("\nkind: RLJob\n"));
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")).filter(is_a_job).collect()
}

/// Returns the valid manifests of the corpus, followed by the examples.
pub fn good() -> Vec<String> {
    let examples = examples().into_iter().map(|path| fs::read_to_string(path).expect("an example can be read"));
    documents("good.yaml").into_iter().chain(examples).collect()
}

pub fn bad() -> Vec<BadManifest> {
    let case = |text: String| {
        let note = |label: &str| text.lines().find_map(|line| line.strip_prefix(label)).map(String::from);
        let (field, says) = note("# field: ").zip(note("# says: ")).expect("a bad manifest has a field and a message");
        BadManifest { field, server: note("# server: ").unwrap_or(says.clone()), says, text }
    };
    ["bad-shape.yaml", "bad-rules.yaml"].into_iter().flat_map(documents).map(case).collect()
}

fn documents(name: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join("tests/manifests").join(name)).expect("the corpus can be read");
    let documents: Vec<String> = text.split("\n---\n").skip(1).map(|document| format!("{document}\n")).collect();
    assert!(!documents.is_empty(), "{name} has no documents after its heading");
    documents
}
