//! The stand-in is in no wheel and no image.

use std::{fs, process::Command};

use rljob_tests::{
    fake_cuda::FakeCuda,
    local::python,
    programs::{output, repository, skip, succeed},
};

/// Whether the files at `path` hold the name of a variable that only the stand-in reads, and of one that the trainer does.
fn contents(path: impl AsRef<std::ffi::OsStr>) -> [bool; 2] {
    ["FAKE_CUDA_FAULTS", "RLJOB_CONFIG"].map(|name| output(Command::new("grep").args(["-rqF", name]).arg(&path)).0)
}

#[test]
fn the_wheel_and_the_trainers_image_hold_the_trainer_and_not_the_stand_in() {
    let Some(_) = FakeCuda::new() else { return };
    assert_eq!(contents(FakeCuda::folder()), [true, false]);

    let wheel = fs::read_dir(repository().join("target/dist")).expect("run `make wheel`").next().unwrap().unwrap();
    let unpacked = tempfile::tempdir().unwrap();
    succeed(python().args(["-m", "zipfile", "--extract"]).arg(wheel.path()).arg(unpacked.path()));
    assert_eq!(contents(unpacked.path()), [false, true]);

    let image = repository().join("target/images/trainer.tar");
    if !image.exists() {
        return skip("the trainer's image is missing; run `make images`");
    }
    assert_eq!(contents(image), [false, true]);
}
