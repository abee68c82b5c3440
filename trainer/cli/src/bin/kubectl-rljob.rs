//! kubectl finds its plugins by name, on `PATH`.

fn main() -> std::process::ExitCode {
    rljob_cli::main("kubectl rljob")
}
