//! Finding and running the programs that tests need.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
    thread,
};

/// Prints why some tests cannot run. With `CI=true`, panics instead.
pub fn skip(notice: &str) {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{notice}");
    // The test runner would hide what `eprintln!` prints.
    writeln!(io::stderr(), "\nSKIPPED: {notice} (see docs/testing.md)").expect("standard error is open");
}

/// Returns the root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are a folder of the repository")
}

/// Returns `PATH` with the folder that `scripts/cluster-tools.sh` installs into at the front.
pub fn search_path() -> OsString {
    let inherited = env::var_os("PATH").unwrap_or_default();
    env::join_paths([repository().join(".tools/bin")].into_iter().chain(env::split_paths(&inherited)))
        .expect("the repository's path has no colon")
}

/// Runs a command with `input` on its standard input. Returns its standard output, or on failure its standard error.
pub fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.unwrap_or_else(|error| panic!("could not start {:?}: {error}", command.get_program()));
    let mut stdin = child.stdin.take().expect("standard input is piped");
    let output = thread::scope(|scope| {
        // A write error is ignored: a program that stops reading early reports the reason itself.
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().expect("the child can be waited for")
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    match run(command, "") {
        Ok(output) => output,
        Err(error) => {
            panic!("{:?} {:?} failed: {error}", command.get_program(), command.get_args().collect::<Vec<_>>())
        }
    }
}

/// Runs a command. Returns whether it succeeded, and what it printed on both streams.
pub fn output(command: &mut Command) -> (bool, String) {
    let output = command.output().expect("the program starts");
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}
