//! Learners and actors that the tests start directly, without a runner.

use futures::{StreamExt, stream};
use rljob_config::worker::{Device, Role};
use rljob_proto::v1::{
    FromActor, Heartbeat, Hello, Limits, SetRequest, Step, View, acting_client::ActingClient, from_actor::Message,
    heartbeat::Phase, rendezvous_client::RendezvousClient,
};
use rljob_tests::workers::{TOKEN, TestWorkers};
use tonic::Code;

#[test]
fn one_actor_feeds_three_learners_that_start_in_any_order() {
    let orders = [
        ["actor-0", "learner-2", "learner-1", "learner-0"],
        ["learner-0", "learner-1", "learner-2", "actor-0"],
        ["learner-1", "actor-0", "learner-0", "learner-2"],
    ];
    for order in orders {
        let mut workers = TestWorkers::new(&["learners.replicas=3"]);
        for worker in order {
            workers.start(worker);
            workers.await_log(worker, if worker == order[3] { "starting" } else { "waiting for" });
        }
        workers.await_updates(60);
        workers.limit_steps(1, 1);
        let outcomes = ["learner-0", "learner-1", "learner-2"].map(|learner| workers.outcome(learner));
        for outcome in &outcomes {
            assert_eq!((outcome.reason.as_str(), outcome.weight_checksums.len()), ("EnvStepsReached", 1));
            assert_eq!(outcome.weight_checksums, outcomes[0].weight_checksums);
        }
        assert_eq!(workers.outcome("actor-0").reason, "JobFinished");
    }
}

#[test]
fn synchronous_training_keeps_going_without_lag_as_actors_join_and_leave() {
    for algorithm in ["algorithm={ppo: {epochs: 1, minibatches: 2}}", "algorithm={a2c: {}}"] {
        let mut workers = TestWorkers::new(&[algorithm, "learners.replicas=2"]);
        ["learner-0", "learner-1", "actor-0"].into_iter().for_each(|worker| workers.start(worker));
        workers.await_updates(3);
        workers.start("actor-1");
        workers.await_report("both actors", |report| report.actors == 2);
        workers.await_updates(3);
        workers.kill("actor-0");
        workers.await_updates(3);
        workers.kill("actor-1");
        workers.await_report("a report that actors are missing", |report| report.waiting.starts_with("waiting for a"));
        workers.start("actor-2");
        workers.await_updates(3);
        workers.limit_steps(1, 1);
        assert_eq!(workers.outcome("learner-1").progress.unwrap().policy_lag, 0.);
    }
}

#[test]
fn ranks_whose_weights_drift_apart_fail_the_job() {
    let mut workers = TestWorkers::new(&["learners.replicas=2"]);
    workers.start("learner-0");
    workers.start_with("learner-1", |config| config.settings.training.max_grad_norm = 1e-3);
    workers.start("actor-0");
    for outcome in ["learner-0", "learner-1"].map(|learner| workers.outcome(learner)) {
        assert!(outcome.reason == "WeightsDiverged" && outcome.message.starts_with("after 50 updates"), "{outcome:?}");
    }
}

#[test]
fn a_learner_keeps_the_limits_of_the_highest_revision() {
    let mut workers = TestWorkers::new(&[]);
    workers.start("learner-0");
    workers.start("actor-0");
    workers.limit_steps(5, u64::MAX);
    workers.limit_steps(4, 1);
    workers.await_updates(5);
    workers.limit_steps(6, 1);
    assert_eq!(workers.outcome("learner-0").reason, "EnvStepsReached");
}

#[test]
fn an_actor_that_does_not_fit_is_refused_and_training_goes_on() {
    let mut workers = TestWorkers::new(&[]);
    workers.start("learner-0");
    workers.start("actor-0");
    workers.await_updates(1);

    workers.start_with("actor-1", |config| config.settings.environment.id = "Acrobot-v1".into());
    let outcome = workers.outcome("actor-1");
    assert!(outcome.reason == "ActorRefused" && outcome.message.contains("but the job has"), "{outcome:?}");

    let hello = Hello { slots: 1, group_size: 1, agents: 1, ..Hello::default() };
    for message in [Message::Step(Step::default()), Message::Hello(Hello::default()), Message::Hello(hello)] {
        let messages = stream::iter([FromActor { message: Some(message) }]).chain(stream::pending());
        let mut acting = ActingClient::new(workers.connect(TOKEN));
        let answer = workers.runtime.block_on(async { acting.session(messages).await?.into_inner().message().await });
        assert_eq!(answer.unwrap_err().code(), Code::InvalidArgument);
    }
    workers.await_updates(20);
}

#[test]
fn oversized_and_malformed_messages_get_an_error_and_training_goes_on() {
    let mut workers = TestWorkers::new(&[]);
    workers.start("learner-0");
    workers.start("actor-0");
    workers.await_updates(1);
    let codes = workers.runtime.block_on(async {
        let step = Step { observations: vec![0; rljob_proto::MAX_MESSAGE_BYTES].into(), ..Step::default() };
        let messages = stream::iter([FromActor { message: Some(Message::Step(step)) }]).chain(stream::pending());
        let session =
            async { ActingClient::new(workers.connect(TOKEN)).session(messages).await?.into_inner().message().await };
        let mut rendezvous = RendezvousClient::new(workers.connect(TOKEN));
        let mut raw = tonic::client::Grpc::new(workers.connect(TOKEN));
        raw.ready().await.unwrap();
        // This request's first field has a different type from the first field of `Limits`.
        let wrong_type = tonic::Request::new(SetRequest { key: "text".into(), ..SetRequest::default() });
        let (path, codec) =
            ("/rljob.v1.Control/SetLimits".parse().unwrap(), tonic_prost::ProstCodec::<_, Limits>::default());
        [
            session.await.err(),
            rendezvous.set(SetRequest { value: vec![0; 5 << 20].into(), ..SetRequest::default() }).await.err(),
            rendezvous
                .send_heartbeat(Heartbeat {
                    view: Some(View { replicas: u32::MAX, ..View::default() }),
                    ..Heartbeat::default()
                })
                .await
                .err(),
            raw.unary(wrong_type, path, codec).await.err(),
        ]
    });
    let expected = [Code::OutOfRange, Code::OutOfRange, Code::InvalidArgument, Code::Internal];
    assert_eq!(codes.map(|status| status.map(|status| status.code())), expected.map(Some));
    workers.await_updates(20);
}

#[test]
fn one_learner_serves_a_thousand_actors_in_turn() {
    let mut workers = TestWorkers::new(&["inference.location=learner"]);
    workers.start("learner-0");
    let running = rljob_tests::in_process_actors::start(&workers, 1000);
    let actors = &running.stats;
    workers.await_report("all the actors", |report| report.actors == 1000);
    let before: Vec<_> = actors.iter().map(|actor| actor.steps()).collect();
    let grants = || actors.iter().zip(&before).map(|(actor, before)| (actor.steps() - before) / 128);
    rljob_tests::wait::eventually("three grants for each", || (grants().min() >= Some(3)).then_some(()));
    let report = workers.await_report("a report", |_| true);
    assert!(report.actors == 1000 && report.progress.unwrap().policy_lag <= 17.);
}

#[test]
fn stacked_frames_cross_the_network_once() {
    let pong = ["environment={id: Pong-v5, provider: envpool}", "model={encoder: mlp, hidden: [4]}"];
    let job = [&pong[..], &["training={deterministic: true, batchSize: 128}", "actors={replicas: 1, envsPerActor: 4}"]]
        .concat();
    let mut workers = TestWorkers::new(&job);
    let proxy = rljob_tests::proxy::Proxy::to(workers.address(0), Default::default());
    workers.start("learner-0");
    workers.limit_steps(1, 2560);
    workers.start_with("actor-0", |config| {
        config.learners = rljob_config::worker::Addresses::Listed(vec![proxy.address.clone()])
    });
    assert!(workers.outcome("learner-0").success);
    // The batch after the last one may already be in transit.
    assert!((2560 * 84 * 84..2688 * 84 * 84 * 105 / 100).contains(&proxy.bytes()), "{}", proxy.bytes());
}

#[test]
fn several_devices_infer_side_by_side_with_the_newest_weights_while_actors_come_and_go() {
    let mut workers = TestWorkers::new(&[
        "algorithm={a2c: {}}",
        "model.memory=lstm",
        "actors.groups=4",
        "inference.location=learner",
    ]);
    workers.start_with("learner-0", |config| {
        let Role::Learner(plan) = &mut config.role else { unreachable!() };
        plan.inference = vec![Device::Cpu; 3];
    });
    workers.start("actor-0");
    for _ in 0..3 {
        workers.start("actor-1");
        workers.await_report("both actors", |report| report.actors == 2);
        workers.await_updates(10);
        workers.kill("actor-1");
        workers.await_report("one actor", |report| report.actors == 1);
    }
    workers.await_updates(10);
    workers.limit_steps(1, 1);
    let outcome = workers.outcome("learner-0");
    assert!(outcome.progress.unwrap().policy_lag == 0. && outcome.metrics["losses/approx_kl"].abs() < 1e-8);
    workers.await_log("learner-0", "model_copies=4");
}

#[test]
fn all_ranks_take_the_micro_batch_of_the_one_with_the_least_memory() {
    let job = ["model={hidden: [4096], activation: relu}", "training.batchSize=131072", "actors.envsPerActor=1024"];
    let mut workers = TestWorkers::new(&[&job[..], &["learners.replicas=2"]].concat());
    ["learner-0", "learner-1"].into_iter().for_each(|learner| workers.start(learner));
    workers.limit_memory("learner-1", 3 << 29);
    workers.limit_steps(1, 1);
    workers.start("actor-0");
    let [unlimited, limited] = ["learner-0", "learner-1"].map(|learner| workers.outcome(learner));
    assert!(unlimited.success && unlimited.weight_checksums == limited.weight_checksums, "{unlimited:?} {limited:?}");
    let [unlimited, limited] = [unlimited, limited].map(|outcome| outcome.progress.unwrap().micro_batch_size.unwrap());
    assert!(unlimited == limited && unlimited < 65_536);
}

#[test]
fn a_peer_that_has_joined_but_cannot_be_reached_is_named() {
    let mut workers = TestWorkers::new(&["learners.replicas=2"]);
    workers.start("learner-0");
    // The second learner's socket refuses connections until that learner starts.
    let (probe_address, phase) = (workers.address(1).to_owned(), Phase::Waiting.into());
    let heartbeat = Heartbeat { rank: 1, view_number: 1, phase, probe_address, ..Heartbeat::default() };
    workers.runtime.block_on(RendezvousClient::new(workers.connect(TOKEN)).send_heartbeat(heartbeat)).unwrap();
    workers.await_report("a report of the unreachable peer", |report| {
        report.waiting.contains("a connection to learner 1")
    });
    let expected = format!("learner 1 cannot be reached at {}", workers.address(1));
    let outcome = workers.outcome("learner-0");
    assert!(outcome.reason == "PeerUnreachable" && outcome.message.starts_with(&expected), "{outcome:?}");
}
