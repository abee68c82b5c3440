//! `rljob-trainer`: one worker of an RLJob.

fn main() {
    rljob_trainer::main(std::env::args_os().collect())
}
