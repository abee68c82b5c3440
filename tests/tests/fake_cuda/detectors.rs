//! Each detector fires on a misuse in `detectors.py`, and not on the matching correct use.

use std::sync::LazyLock;

use rljob_tests::{
    fake_cuda::{FakeCuda, errors},
    local::python,
    programs::succeed,
};
use serde_json::Value;

static CASES: LazyLock<Value> = LazyLock::new(|| {
    let mut script = python();
    script.arg("tests/tests/fake_cuda/detectors.py").env("LD_LIBRARY_PATH", FakeCuda::folder());
    serde_json::from_str(&succeed(script.env_remove("CUDA_VISIBLE_DEVICES"))).unwrap()
});

#[track_caller]
fn assert_detected(case: &str, expected: &str) {
    let Some(_) = FakeCuda::new() else { return };
    let [wrong, right] = ["wrong", "right"].map(|variant| &CASES[case][variant]);
    assert!(wrong["status"] != 0 && wrong["log"].as_str().unwrap().contains(expected), "{wrong}");
    assert!(right["status"] == 0 && !right["log"].as_str().unwrap().contains("error"), "{right}");
}

#[test]
fn tensors_of_two_devices_in_one_operation() {
    assert_detected("two_gpus", "error: tensors of two devices: aten::add got cuda:0 and cuda:1");
    assert_detected("host_and_gpu", "error: tensors of two devices: aten::mul got cuda:0 and cpu");
}

#[test]
fn a_host_read_of_device_memory() {
    assert_detected("host_read", "error: host access to device memory");
}

#[test]
fn a_race_between_streams() {
    assert_detected("read_after_write", "error: race between streams: aten::sum on stream 1 does not wait for");
    assert_detected("write_after_read", "does not wait for aten::sum on stream 1");
}

#[test]
fn memory_freed_while_a_stream_may_need_it() {
    assert_detected("early_free", "error: memory freed while in use: aten::sum on stream 1");
}

#[test]
fn a_pinned_buffer_reused_or_read_before_its_copy_has_finished() {
    assert_detected("pinned_reuse", "error: pinned memory reused");
    assert_detected("early_read_of_a_download", "the host read nan");
}

#[test]
fn a_budget_exceeded() {
    assert_detected("budget", "error: budget exceeded: no room for 83886080 bytes on cuda:0");
}

#[test]
fn an_operator_that_the_stand_in_lacks() {
    assert_detected("cudnn", "error: not implemented: cuDNN");
}

#[test]
fn a_connection_inside_a_collective() {
    let Some(cuda) = FakeCuda::new() else { return };
    let learners = "learners={replicas: 2, gpus: 1, nccl: {NCCL_RUNTIME_CONNECT: '1'}}";
    let mut run = cuda.start(crate::CARTPOLE, &[learners, "stop={envSteps: 1}"]);
    run.complete();
    let errors = errors(&run);
    assert!(errors.len() == 2 && errors[0].starts_with("connection inside a collective"), "{errors:?}");
}

#[test]
fn a_fault_breaks_only_the_gpu_that_it_names() {
    assert_detected("broken_gpu", "uncorrectable ECC error");
}

#[test]
fn operations_synchronizations_and_bytes_are_counted() {
    let Some(_) = FakeCuda::new() else { return };
    let log = CASES["counts"]["right"]["log"].as_str().unwrap();
    assert!(
        log.ends_with("operations=4 synchronisations=1 uploaded=4000 downloaded=40 between_devices=400\n"),
        "{log}"
    );
}
