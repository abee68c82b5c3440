//! The `rljob` command.

fn main() -> std::process::ExitCode {
    rljob_cli::main("rljob")
}
