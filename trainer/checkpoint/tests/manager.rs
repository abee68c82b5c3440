//! Tests of writing, loading, pruning and fencing checkpoints, in a local folder and on a served volume.

use std::{
    fs,
    future::poll_fn,
    pin::{Pin, pin},
    sync::mpsc,
    task::Poll,
};

use rljob_checkpoint::{Checkpoint, CheckpointManager, Error, Files, Server, Store};
use rljob_config::{folder::Owner, outcome::RETURN_WINDOW, worker::Transport};
use rljob_membership::fencing::Claim;
use rljob_proto::credentials::Credentials;
use serde_json::Value;
use tempfile::TempDir;
use tokio::task::spawn_blocking;

fn temp_manager() -> (TempDir, CheckpointManager) {
    let folder = TempDir::new().unwrap();
    let manager = CheckpointManager::open(folder.path().to_str().unwrap()).unwrap();
    (folder, manager)
}

/// Loads a checkpoint that the first release wrote. Its files must never be regenerated.
fn sample() -> Checkpoint {
    let read = |name| fs::read(format!("{}/tests/version-1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    Files(Files::NAMES.map(|name| read(name).into())).verify(&read("manifest.json")).unwrap()
}

/// Returns the sample with these counters, and a full window of equal returns.
fn checkpoint_at(epoch: u32, updates: u64, mean_return: f64) -> Checkpoint {
    let mut checkpoint = sample();
    let counters = &mut checkpoint.state.counters;
    counters.fencing_epoch = epoch;
    counters.updates = updates;
    counters.returns = vec![mean_return; RETURN_WINDOW];
    checkpoint
}

async fn names(manager: &CheckpointManager) -> Vec<String> {
    let mut names = manager.store.list("checkpoints").await.unwrap().folders;
    names.sort();
    names
}

/// Runs a test that calls [`make_requests`]. A local folder's requests run on blocking threads, and this runtime has one.
fn with_one_blocking_thread(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build().unwrap().block_on(test);
}

/// Lets an operation complete exactly this many requests to the storage. Returns its result if it needed fewer.
async fn make_requests<T>(mut operation: Pin<&mut impl Future<Output = T>>, requests: usize) -> Option<T> {
    for _ in 0..requests {
        // The blocking thread is held during the poll, so that the poll cannot get past its first request.
        let (release, held) = mpsc::channel::<()>();
        spawn_blocking(move || held.recv());
        if let Poll::Ready(result) = poll_fn(|context| Poll::Ready(operation.as_mut().poll(context))).await {
            return Some(result);
        }
        drop(release);
        spawn_blocking(|| ()).await.unwrap();
    }
    None
}

#[tokio::test]
async fn the_newest_and_the_best_are_kept_and_read_back_intact() {
    let (folder, manager) = temp_manager();
    fs::create_dir_all(folder.path().join("checkpoints/.0001-000000000002-7")).unwrap();
    for (updates, mean_return) in (1..).zip([1., 9., 2., 3., 4.]) {
        manager.write(&checkpoint_at(1, updates, mean_return), 0).await.unwrap();
        manager.prune(2).await.unwrap();
    }
    assert_eq!(names(&manager).await, [2, 4, 5].map(|updates| format!("0001-00000000000{updates}-0")));
    assert_eq!(manager.newest().await.unwrap().unwrap().checkpoint, checkpoint_at(1, 5, 4.));
    let best = manager.best().await.unwrap().unwrap();
    assert_eq!(
        CheckpointManager::open(&best.location).unwrap().newest().await.unwrap().unwrap().checkpoint,
        checkpoint_at(1, 2, 9.)
    );
}

#[tokio::test]
async fn a_checkpoint_with_a_truncated_changed_or_missing_file_is_skipped() {
    for file in ["manifest.json", "state.json", "weights.safetensors", "optimizer.safetensors"] {
        for damage in 0..4 {
            let (_folder, manager) = temp_manager();
            manager.write(&checkpoint_at(1, 1, 0.), 0).await.unwrap();
            let path = format!("{}/{file}", manager.write(&checkpoint_at(1, 2, 0.), 0).await.unwrap().0);
            let bytes = fs::read(&path).unwrap();
            match damage {
                0 => fs::remove_file(&path),
                1 => fs::write(&path, &bytes[..bytes.len() / 2]),
                2 => fs::write(&path, [&bytes[..], b"!"].concat()),
                _ => fs::write(&path, vec![0; bytes.len()]),
            }
            .unwrap();
            let found = manager.newest().await.unwrap().unwrap();
            assert!(found.checkpoint.state.counters.updates == 1 && found.damaged[0].contains(file), "{file} {damage}");
        }
    }
}

#[tokio::test]
async fn a_later_format_is_refused_and_not_reported_as_damage() {
    let (_folder, manager) = temp_manager();
    manager.write(&checkpoint_at(1, 1, 0.), 0).await.unwrap();
    let (location, _) = manager.write(&checkpoint_at(1, 2, 0.), 0).await.unwrap();
    fs::write(format!("{location}/manifest.json"), r#"{"version": 2}"#).unwrap();
    assert!(matches!(manager.newest().await, Err(Error::Refused(why)) if why.ends_with("use a later release")));
}

#[tokio::test]
async fn a_later_claim_fences_off_earlier_learners() {
    let (folder, manager) = temp_manager();
    let authorize = async |epoch, view| manager.authorize(&Claim { epoch, view, uid: "job".into() }).await;
    assert_eq!(manager.begin_epoch("job", 1).await.unwrap(), 1);
    manager.write(&checkpoint_at(1, 900, 0.), 0).await.unwrap();
    authorize(1, 1).await.unwrap();
    authorize(1, 2).await.unwrap();
    assert!(matches!(authorize(1, 1).await, Err(Error::Fenced { view: 2, is_same_epoch: true })));
    assert_eq!(manager.begin_epoch("job", 4).await.unwrap(), 2);
    assert!(matches!(authorize(1, 2).await, Err(Error::Fenced { view: 4, is_same_epoch: false })));
    assert!(matches!(manager.begin_epoch("job", 3).await, Err(Error::Fenced { .. })));
    manager.write(&checkpoint_at(2, 5, 0.), 0).await.unwrap();
    assert_eq!(manager.newest().await.unwrap().unwrap().checkpoint.state.counters.updates, 5);
    assert_eq!(manager.begin_epoch("a-later-job-of-its-name", 1).await.unwrap(), 3);
    assert!(matches!(authorize(2, 4).await, Err(Error::Superseded)));
    assert_eq!(fs::read_dir(folder.path().join("lineages")).unwrap().count(), 1);
}

#[test]
fn two_leaders_that_start_at_once_never_begin_the_same_epoch() {
    with_one_blocking_thread(async {
        for (slow_view, fast_view) in [(4, 3), (3, 4)] {
            for requests in 0.. {
                let (_folder, manager) = temp_manager();
                let mut slow = pin!(manager.begin_epoch("job", slow_view));
                if make_requests(slow.as_mut(), requests).await.is_some() {
                    assert!(requests > 2, "the slow leader was never interrupted");
                    break;
                }
                let fast = manager.begin_epoch("job", fast_view).await;
                let slow = match slow.await {
                    Err(Error::Unavailable(_)) => manager.begin_epoch("job", slow_view).await,
                    result => result,
                };
                let (earlier, later) = if slow_view < fast_view { (slow, fast) } else { (fast, slow) };
                let epoch = later.unwrap();
                match earlier {
                    Ok(earlier) => assert!(earlier < epoch, "both began epoch {epoch} after {requests} requests"),
                    Err(error) => assert!(matches!(error, Error::Fenced { view: 4, .. }), "{error}"),
                }
                manager.authorize(&Claim { epoch, view: 4, uid: "job".into() }).await.unwrap();
            }
        }
    });
}

#[tokio::test]
async fn copies_of_one_update_count_once_and_the_leaders_is_loaded() {
    let (folder, manager) = temp_manager();
    manager.write(&checkpoint_at(1, 1, 0.), 0).await.unwrap();
    for learner in 0..3 {
        let (_other, elsewhere) = temp_manager();
        let (copy, _) = elsewhere.write(&checkpoint_at(1, 2, 1.), learner).await.unwrap();
        fs::rename(copy, folder.path().join(format!("checkpoints/0001-000000000002-{learner}"))).unwrap();
    }
    manager.prune(2).await.unwrap();
    assert_eq!(names(&manager).await[0], "0001-000000000001-0");
    assert!(manager.newest().await.unwrap().unwrap().location.ends_with("0001-000000000002-0"));
}

#[test]
fn a_leader_that_is_replaced_during_a_write_leaves_nothing_damaged_and_keeps_its_successors_best() {
    with_one_blocking_thread(async {
        let (old, new) = (checkpoint_at(1, 1, 5.), checkpoint_at(1, 2, 9.));
        let mut pruned_writes = 0;
        for requests in 0.. {
            let (_folder, manager) = temp_manager();
            let mut write = pin!(manager.write_best(&old, 0, 5., &Value::Null));
            if make_requests(write.as_mut(), requests).await.is_some() {
                break;
            }
            let was_published = names(&manager).await.iter().any(|name| !name.starts_with('.'));
            manager.write_best(&new, 1, 9., &Value::Null).await.unwrap();
            manager.prune(2).await.unwrap();
            pruned_writes += usize::from(write.await.is_err());

            for name in names(&manager).await.iter().filter(|name| !name.starts_with('.')) {
                let checkpoint =
                    CheckpointManager::open(&manager.store.locate(&format!("checkpoints/{name}"))).unwrap();
                assert!(checkpoint.newest().await.unwrap().is_some(), "{name}, after {requests} requests");
            }
            // No storage can check the record and replace it in one request.
            if !was_published {
                assert_eq!(manager.best_so_far().await.unwrap().unwrap().mean_return, 9., "after {requests} requests");
            }
        }
        assert!(pruned_writes > 0);
    });
}

#[tokio::test]
async fn a_failed_write_frees_the_space_that_a_killed_writer_took() {
    let (folder, manager) = temp_manager();
    fs::create_dir_all(folder.path().join("checkpoints/.0001-000000000001-3/part")).unwrap();
    fs::create_dir_all(folder.path().join("checkpoints/.0002-000000000001-0/state.json/obstacle")).unwrap();
    assert!(manager.write(&checkpoint_at(2, 1, 0.), 0).await.is_err());
    assert_eq!(names(&manager).await, [""; 0]);
}

#[tokio::test]
async fn a_lucky_episode_is_not_the_best() {
    let (_folder, manager) = temp_manager();
    let mut lucky = checkpoint_at(1, 1, 500.);
    lucky.state.counters.returns.truncate(RETURN_WINDOW - 1);
    for checkpoint in [lucky, checkpoint_at(1, 2, 30.), checkpoint_at(1, 3, 20.)] {
        manager.write(&checkpoint, 0).await.unwrap();
    }
    assert_eq!(manager.best().await.unwrap().unwrap().checkpoint, checkpoint_at(1, 2, 30.));
}

#[tokio::test(flavor = "multi_thread")]
async fn exactly_one_of_several_concurrent_jobs_takes_ownership() {
    for _ in 0..20 {
        let (_folder, manager) = temp_manager();
        let claim = |job: u32| {
            let manager = manager.clone();
            async move { manager.take_ownership(&Owner::job(&job.to_string(), "pong")).await }
        };
        let results = (0..8).map(claim).collect::<tokio::task::JoinSet<_>>().join_all().await;
        let refused = results.iter().filter(|result| matches!(result, Err(Error::Owned { .. })));
        assert_eq!((results.iter().flatten().count(), refused.count()), (1, 7), "{results:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_served_volume_takes_large_files_and_only_from_its_job() {
    let folder = TempDir::new().unwrap();
    let credentials = Credentials::new("ours", Transport::MutualTls).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let root = folder.path().join("volume");
    let server_credentials = credentials.clone();
    let served = root.display().to_string();
    tokio::spawn(async move {
        rljob_checkpoint::serve(&served, listener, &server_credentials, std::future::pending()).await
    });
    let open = |credentials: &Credentials, folder: &str| {
        let server = Server::new(address.to_string(), credentials.clone());
        CheckpointManager { store: Store::open_through(Some(&server), &format!("/var/lib/rljob/{folder}")).unwrap() }
    };

    let manager = open(&credentials, "job");
    let large: Vec<_> = (0..20u32 << 20).map(|index| (index % 251) as u8).collect();
    manager.store.write("large", large.clone().into()).await.unwrap();
    assert!(fs::read(root.join("job/large")).unwrap() == large);
    assert!(manager.store.read("large", u64::MAX).await.unwrap().unwrap() == large);
    for updates in 1..=3 {
        manager.write(&checkpoint_at(1, updates, 0.), 0).await.unwrap();
        manager.prune(1).await.unwrap();
    }
    assert_eq!(
        (names(&manager).await.len(), manager.newest().await.unwrap().unwrap().checkpoint),
        (1, checkpoint_at(1, 3, 0.))
    );

    assert!(open(&Credentials::new("theirs", Transport::MutualTls).unwrap(), "job").newest().await.is_err());
    assert!(matches!(open(&credentials, "..").store.write("outside", "".into()).await, Err(Error::Refused(_))));
    assert!(!folder.path().join("outside").exists());
}
