//! Who can reach a job's workers, and what can be read on the network.

use std::{
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use futures::stream;
use rljob_config::worker::{Addresses, Transport};
use rljob_proto::{
    credentials::{Connection, Credentials},
    v1::{
        ActorReport, GetProgressRequest, GetRequest, GetWeightsRequest, Heartbeat, Limits, SetRequest,
        acting_client::ActingClient, control_client::ControlClient, rendezvous_client::RendezvousClient,
    },
};
use rljob_tests::{
    proxy::Proxy,
    workers::{TOKEN, TestWorkers},
};
use tonic::{Code, Status};

/// Calls every service, and returns the errors.
async fn refusals(connect: impl Fn() -> Connection) -> [Option<Status>; 8] {
    [
        ControlClient::new(connect()).get_progress(GetProgressRequest {}).await.err(),
        ControlClient::new(connect()).set_limits(Limits::default()).await.err(),
        RendezvousClient::new(connect()).send_heartbeat(Heartbeat::default()).await.err(),
        RendezvousClient::new(connect()).set(SetRequest::default()).await.err(),
        ActingClient::new(connect()).send_report(ActorReport::default()).await.err(),
        RendezvousClient::new(connect()).get(GetRequest::default()).await.err(),
        ActingClient::new(connect()).get_weights(GetWeightsRequest::default()).await.err(),
        ActingClient::new(connect()).session(stream::empty()).await.err(),
    ]
}

#[test]
fn every_service_refuses_another_jobs_certificate_and_the_token_without_tls() {
    let mut workers = TestWorkers::new(&[]);
    workers.start("learner-0");
    workers.await_report("the learner to serve", |_| true);
    for (token, transport) in [("another-token", Transport::MutualTls), (TOKEN, Transport::Plaintext)] {
        let credentials = Credentials::new(token, transport).unwrap();
        let refusals = workers.runtime.block_on(refusals(|| credentials.connect(workers.address(0)).unwrap()));
        assert!(refusals.iter().all(Option::is_some), "{refusals:?}");
    }
}

#[test]
fn without_tls_every_service_refuses_another_jobs_token() {
    let mut workers = TestWorkers::new(&[]);
    workers.start_with("learner-0", |config| config.transport = Transport::Plaintext);
    workers.await_log("learner-0", "listening");
    let other = Credentials::new("another-token", Transport::Plaintext).unwrap();
    let refusals = workers.runtime.block_on(refusals(|| other.connect(workers.address(0)).unwrap()));
    assert_eq!(refusals.map(|status| status.map(|status| status.code())), [Some(Code::Unauthenticated); 8]);
}

#[test]
fn a_client_that_trusts_the_learner_is_refused_without_a_certificate_of_the_job() {
    let mut workers = TestWorkers::new(&[]);
    workers.start("learner-0");
    workers.await_report("the learner to serve", |_| true);
    let script = "import socket, ssl, sys; host, port = sys.argv[1].split(':'); \
                  context = ssl._create_unverified_context(); context.set_alpn_protocols(['h2']); \
                  context.wrap_socket(socket.create_connection((host, int(port)))).recv(1)";
    let output = rljob_tests::local::python().args(["-c", script, workers.address(0)]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(error.contains("CERTIFICATE_REQUIRED"), "{error}");
}

#[test]
fn the_names_of_columns_can_be_read_on_the_network_only_without_tls() {
    for (transport, is_readable) in [(Transport::MutualTls, false), (Transport::Plaintext, true)] {
        let mut workers = TestWorkers::new(&[]);
        let proxy = Proxy::to(workers.address(0), Duration::ZERO);
        workers.start_with("learner-0", |config| {
            config.transport = transport;
            let rljob_config::worker::Role::Learner(plan) = &mut config.role else { unreachable!() };
            plan.limits.env_steps = Some(1);
        });
        workers.start_with("actor-0", |config| {
            (config.transport, config.learners) = (transport, Addresses::Listed(vec![proxy.address.clone()]));
        });
        assert!(workers.outcome("learner-0").success);
        assert_eq!(proxy.has_seen(b"observations"), is_readable);
    }
}

#[test]
fn once_ranks_have_connected_only_grpc_and_the_probe_accept_connections() {
    let mut workers = TestWorkers::new(&["learners.replicas=2"]);
    ["learner-0", "learner-1", "actor-0"].into_iter().for_each(|worker| workers.start(worker));
    workers.await_updates(1);
    let ports = workers.process("learner-0").listening_ports();
    let accepts = |&&port: &&u16| {
        TcpStream::connect_timeout(&SocketAddr::from(([127, 0, 0, 1], port)), Duration::from_secs(2)).is_ok()
    };
    assert_eq!((ports.len(), ports.iter().filter(accepts).count()), (3, 2));
    workers.await_updates(20);
}
