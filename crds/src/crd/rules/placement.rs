//! The rules that reject impossible placements of training and inference on devices.

use rljob_config::{defaults::ALGORITHMS, settings::Location};

use super::cel::{Rule, get, has, reject};

pub fn rules() -> Vec<Rule> {
    [inference(), indices(), without_gpus(), names()].into_iter().flatten().collect()
}

fn inference() -> Vec<Rule> {
    let (gpus, device) = (get("learners.gpus", 0), get("inference.device", "'auto'"));
    let mut on_actor = vec![format!("{} == 'actor'", get("inference.location", "''"))];
    for defaults in ALGORITHMS.iter().filter(|defaults| defaults.inference_location == Location::Actor) {
        on_actor.push(has(&format!("algorithm.{}", defaults.algorithm)));
    }
    let on_actor = format!("({})", on_actor.join(" || "));
    vec![
        reject(
            "inference.gpuIndices",
            format!("{} && ({on_actor} || {device} != 'auto')", has("inference.gpuIndices")),
            "names a learner's GPUs, against inference.device or inference on the actors; remove one of the two",
        ),
        reject(
            "inference.device",
            format!("{device} == 'dedicatedGpu' && {gpus} > 1 && size({}) == {gpus}", get("training.gpuIndices", "[]")),
            "dedicatedGpu needs a GPU that does not train; leave one out of training.gpuIndices, or use auto",
        ),
        reject(
            "learners.cpuRanks",
            format!("{} > 1 && {gpus} > 0", get("learners.cpuRanks", 1)),
            "has no effect with GPUs, where each training GPU is one rank; remove it, or set learners.gpus to 0",
        ),
        reject(
            "inference.device",
            format!("{on_actor} && {device} in ['sharedGpu', 'dedicatedGpu']"),
            "names a learner's GPU, but inference runs on the actors; use auto or cpu",
        ),
        reject(
            "inference.device",
            format!("!{on_actor} && {device} == 'sharedGpu' && {gpus} < 1"),
            "sharedGpu needs a GPU; set learners.gpus to 1 or more, or use auto",
        ),
        reject(
            "inference.device",
            format!("!{on_actor} && {device} == 'dedicatedGpu' && {gpus} < 2"),
            "dedicatedGpu needs one GPU to infer and another to train; set learners.gpus to 2 or more, or use auto",
        ),
    ]
}

fn indices() -> Vec<Rule> {
    let out_of_range = |path| {
        reject(
            path,
            format!("{} && self.{path}.exists(i, i >= {})", has(path), get("learners.gpus", 0)),
            "names a GPU that a learner does not have; count from 0, or raise learners.gpus",
        )
    };
    let repeated = |path| {
        reject(
            path,
            format!("{} && !self.{path}.all(i, self.{path}.exists_one(j, j == i))", has(path)),
            "names a GPU twice; remove the repeat",
        )
    };
    let on_learners = ["inference.gpuIndices", "training.gpuIndices"];
    on_learners
        .map(out_of_range)
        .into_iter()
        .chain(on_learners.into_iter().chain(["actors.gpuIndices"]).map(repeated))
        .collect()
}

fn without_gpus() -> Vec<Rule> {
    let (learners, actors) = (get("learners.gpus", 0), get("actors.gpus", "0.0"));
    let of_learners =
        ["learners.gpuResource", "learners.gpuMemoryFraction", "learners.rdma", "learners.nccl"].map(|path| {
            reject(
                path,
                format!("{} && {learners} < 1", has(path)),
                "has no effect without GPUs; set learners.gpus, or remove it",
            )
        });
    let of_actors = ["actors.gpuResource", "actors.gpuIndices"].map(|path| {
        reject(
            path,
            format!("{} && {actors} <= 0.0", has(path)),
            "has no effect without GPUs; set actors.gpus, or remove it",
        )
    });
    let tf32 = reject(
        "training.precision",
        format!("{} == 'tf32' && {learners} < 1 && {actors} <= 0.0", get("training.precision", "''")),
        "tf32 has no effect without GPUs; set learners.gpus, or use f32 or bf16",
    );
    of_learners.into_iter().chain(of_actors).chain([tf32]).collect()
}

fn names() -> Vec<Rule> {
    let resources = ["learners.gpuResource", "learners.rdma.resource", "actors.gpuResource"].map(|path| {
        reject(
            path,
            format!("{} && !self.{path}.matches('^[a-z0-9][-.a-z0-9]*/[A-Za-z0-9][-._A-Za-z0-9]*$')", has(path)),
            "is not a device plugin's resource; write it as `kubectl describe node` does, as in nvidia.com/gpu.shared",
        )
    });
    let others = [
        reject(
            "learners.gpuResource",
            format!(
                "{}.matches('/mig-|[.]shared$') && {} > 1",
                get("learners.gpuResource", "''"),
                get("learners.gpus", 0)
            ),
            "is a MIG instance or a time slice, of which a learner can use one; set learners.gpus to 1",
        ),
        reject(
            "learners.nccl",
            format!("{} && !self.learners.nccl.all(k, k.matches('^(TORCH_)?NCCL_[A-Z0-9_]+$'))", has("learners.nccl")),
            "takes only variables that start with NCCL_ or TORCH_NCCL_; put others in learners.template",
        ),
    ];
    resources.into_iter().chain(others).collect()
}
