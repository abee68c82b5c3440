//! The stand-in is in no wheel and no image, and the trainer starts without libtorch's CUDA half.

use std::{fs, process::Command};

use rljob_tests::{
    fake_cuda::FakeCuda,
    local::{binary, python},
    programs::{output, repository, skip, succeed},
};

/// Returns whether the files at `path` contain the stand-in and whether they contain the trainer, each recognized by
/// the name of an environment variable that it reads.
fn has_stand_in_and_trainer(path: impl AsRef<std::ffi::OsStr>) -> [bool; 2] {
    ["FAKE_CUDA_FAULTS", "RLJOB_CONFIG"].map(|name| output(Command::new("grep").args(["-rqF", name]).arg(&path)).0)
}

#[test]
fn the_wheel_and_the_trainers_image_hold_the_trainer_and_not_the_stand_in() {
    let Some(_) = FakeCuda::new() else { return };
    assert_eq!(has_stand_in_and_trainer(FakeCuda::folder()), [true, false]);

    let wheel = fs::read_dir(repository().join("target/dist")).expect("run `make wheel`").next().unwrap().unwrap();
    let unpacked = tempfile::tempdir().unwrap();
    succeed(python().args(["-m", "zipfile", "--extract"]).arg(wheel.path()).arg(unpacked.path()));
    assert_eq!(has_stand_in_and_trainer(unpacked.path()), [false, true]);

    let image = repository().join("target/images/trainer.tar");
    if !image.exists() {
        return skip("the trainer's image is missing; run `make images`");
    }
    assert_eq!(has_stand_in_and_trainer(image), [false, true]);
}

#[test]
fn the_trainer_does_not_link_the_cuda_half_of_libtorch() {
    let libraries = succeed(Command::new("ldd").arg(binary("rljob-trainer")));
    assert!(libraries.contains("libtorch_cpu.so") && !libraries.contains("libtorch_cuda.so"), "{libraries}");
}
