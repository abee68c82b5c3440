//! Part of `make bench`: TensorFlow all-reduces across the two nodes of the test cluster.

use std::process::Command;

use rljob_tests::{
    cluster::Cluster,
    own_trainer,
    programs::{repository, succeed},
};

fn main() {
    let venv = repository().join("target/peers/tensorflow");
    succeed(Command::new(repository().join(".venv/bin/python")).args(["-m", "venv"]).arg(&venv));
    succeed(Command::new(venv.join("bin/pip")).args(["install", "--quiet", "tensorflow-cpu==2.20.0"]));
    let cluster = Cluster::with_operator().expect("a cluster with nodes");
    for log in own_trainer::run(&cluster, &venv, &[], &repository().join("tests/bench/tensorflow_trainer.py")) {
        assert!(log.contains("2 replicas: the sum is 3"), "{log}");
    }
    println!("TensorFlow's MultiWorkerMirroredStrategy all-reduced across two nodes");
}
