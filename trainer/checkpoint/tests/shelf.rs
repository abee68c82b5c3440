//! Keeping, finding and fencing checkpoints in a folder.

use std::fs;

use rljob_checkpoint::{Checkpoint, CheckpointManager, Error, Files, Server, Store};
use rljob_config::{folder::Owner, outcome::RETURN_WINDOW};
use rljob_proto::auth::Token;
use tempfile::TempDir;

fn shelf() -> (TempDir, CheckpointManager) {
    let folder = TempDir::new().unwrap();
    let shelf = CheckpointManager::open(folder.path().to_str().unwrap()).unwrap();
    (folder, shelf)
}

/// Written by the first release, and never to be written again.
fn sample() -> Checkpoint {
    let read = |name| fs::read(format!("{}/tests/version-1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    Files(Files::NAMES.map(|name| read(name).into())).verify(&read("manifest.json")).unwrap()
}

fn after(lineage: u32, updates: u64, mean_return: f64) -> Checkpoint {
    let mut checkpoint = sample();
    let counters = &mut checkpoint.state.counters;
    (counters.lineage, counters.updates, counters.returns) = (lineage, updates, vec![mean_return; RETURN_WINDOW]);
    checkpoint
}

async fn names(shelf: &CheckpointManager) -> Vec<String> {
    let mut names = shelf.store.list("checkpoints").await.unwrap().folders;
    names.sort();
    names
}

#[tokio::test]
async fn the_last_few_and_the_best_are_kept_and_read_back_whole() {
    let (folder, shelf) = shelf();
    fs::create_dir_all(folder.path().join("checkpoints/.0001-000000000002-7")).unwrap();
    for (updates, mean_return) in (1..).zip([1., 9., 2., 3., 4.]) {
        shelf.write(&after(1, updates, mean_return), 0).await.unwrap();
        shelf.thin_out(2).await.unwrap();
    }
    assert_eq!(names(&shelf).await, [2, 4, 5].map(|updates| format!("0001-00000000000{updates}-0")));
    assert_eq!(shelf.newest().await.unwrap().unwrap().checkpoint, after(1, 5, 4.));
    let best = shelf.best().await.unwrap().unwrap();
    assert_eq!(
        CheckpointManager::open(&best.location).unwrap().newest().await.unwrap().unwrap().checkpoint,
        after(1, 2, 9.)
    );
}

#[tokio::test]
async fn any_file_that_is_cut_changed_or_missing_passes_its_checkpoint_over() {
    for file in ["manifest.json", "state.json", "weights.safetensors", "optimizer.safetensors"] {
        for damage in 0..4 {
            let (_folder, shelf) = shelf();
            shelf.write(&after(1, 1, 0.), 0).await.unwrap();
            let path = format!("{}/{file}", shelf.write(&after(1, 2, 0.), 0).await.unwrap().0);
            let bytes = fs::read(&path).unwrap();
            match damage {
                0 => fs::remove_file(&path),
                1 => fs::write(&path, &bytes[..bytes.len() / 2]),
                2 => fs::write(&path, [&bytes[..], b"!"].concat()),
                _ => fs::write(&path, vec![0; bytes.len()]),
            }
            .unwrap();
            let found = shelf.newest().await.unwrap().unwrap();
            assert!(found.checkpoint.state.counters.updates == 1 && found.damaged[0].contains(file), "{file} {damage}");
        }
    }
}

#[tokio::test]
async fn a_later_format_is_refused_and_not_taken_for_damage() {
    let (_folder, shelf) = shelf();
    shelf.write(&after(1, 1, 0.), 0).await.unwrap();
    let (location, _) = shelf.write(&after(1, 2, 0.), 0).await.unwrap();
    fs::write(format!("{location}/manifest.json"), r#"{"version": 2}"#).unwrap();
    assert!(matches!(shelf.newest().await, Err(Error::Refused(why)) if why.ends_with("use a later release")));
}

#[tokio::test]
async fn a_later_claim_outranks_and_stops_earlier_learners() {
    let (_folder, shelf) = shelf();
    assert_eq!(shelf.claim("job", 0).await.unwrap(), 1);
    shelf.write(&after(1, 900, 0.), 0).await.unwrap();
    assert_eq!(shelf.claim("job", 2).await.unwrap(), 2);
    assert!(matches!(shelf.write(&after(1, 901, 0.), 0).await, Err(Error::Superseded)));
    assert!(matches!(shelf.claim("job", 1).await, Err(Error::Superseded)));
    shelf.write(&after(2, 5, 0.), 0).await.unwrap();
    assert_eq!(shelf.newest().await.unwrap().unwrap().checkpoint.state.counters.updates, 5);
    assert_eq!(shelf.claim("a-later-job-of-its-name", 0).await.unwrap(), 3);
}

#[tokio::test]
async fn copies_of_one_update_count_once() {
    let (folder, shelf) = shelf();
    shelf.write(&after(1, 1, 0.), 0).await.unwrap();
    for learner in 0..3 {
        let (_other, elsewhere) = self::shelf();
        let (copy, _) = elsewhere.write(&after(1, 2, 1.), learner).await.unwrap();
        fs::rename(copy, folder.path().join(format!("checkpoints/0001-000000000002-{learner}"))).unwrap();
    }
    shelf.thin_out(2).await.unwrap();
    assert_eq!(names(&shelf).await[0], "0001-000000000001-0");
}

#[tokio::test]
async fn a_failed_write_frees_the_room_that_a_killed_one_took() {
    let (folder, shelf) = shelf();
    fs::create_dir_all(folder.path().join("checkpoints/.0001-000000000001-3/part")).unwrap();
    fs::create_dir_all(folder.path().join("checkpoints/.0002-000000000001-0/state.json/obstacle")).unwrap();
    assert!(shelf.write(&after(2, 1, 0.), 0).await.is_err());
    assert_eq!(names(&shelf).await, [""; 0]);
}

#[tokio::test]
async fn a_lucky_episode_is_not_the_best() {
    let (_folder, shelf) = shelf();
    let mut lucky = after(1, 1, 500.);
    lucky.state.counters.returns.truncate(RETURN_WINDOW - 1);
    for checkpoint in [lucky, after(1, 2, 30.), after(1, 3, 20.)] {
        shelf.write(&checkpoint, 0).await.unwrap();
    }
    assert_eq!(shelf.best().await.unwrap().unwrap().checkpoint, after(1, 2, 30.));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_jobs_that_claim_a_folder_at_once_exactly_one_gets_it() {
    for _ in 0..20 {
        let (_folder, shelf) = shelf();
        let claim = |job: u32| {
            let shelf = shelf.clone();
            async move { shelf.take_ownership(&Owner::job(&job.to_string(), "pong")).await }
        };
        let results = (0..8).map(claim).collect::<tokio::task::JoinSet<_>>().join_all().await;
        let refused = results.iter().filter(|result| matches!(result, Err(Error::Owned { .. })));
        assert_eq!((results.iter().flatten().count(), refused.count()), (1, 7), "{results:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_served_volume_takes_large_files_and_only_from_its_job() {
    let (folder, token) = (TempDir::new().unwrap(), Token::new("ours").unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, root, guard) = (listener.local_addr().unwrap(), folder.path().join("volume"), token.clone());
    let served = root.display().to_string();
    tokio::spawn(async move { rljob_checkpoint::serve(&served, listener, &guard, std::future::pending()).await });
    let open = |token: &Token, folder: &str| {
        let server = Server::new(address.to_string(), token.clone());
        CheckpointManager { store: Store::open_through(Some(&server), &format!("/var/lib/rljob/{folder}")).unwrap() }
    };

    let (shelf, large) = (open(&token, "job"), (0..20u32 << 20).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    shelf.store.write("large", large.clone().into()).await.unwrap();
    assert!(fs::read(root.join("job/large")).unwrap() == large);
    assert!(shelf.store.read("large", u64::MAX).await.unwrap().unwrap() == large);
    for updates in 1..=3 {
        shelf.write(&after(1, updates, 0.), 0).await.unwrap();
        shelf.thin_out(1).await.unwrap();
    }
    assert_eq!((names(&shelf).await.len(), shelf.newest().await.unwrap().unwrap().checkpoint), (1, after(1, 3, 0.)));

    assert!(open(&Token::new("theirs").unwrap(), "job").newest().await.is_err());
    assert!(matches!(open(&token, "..").store.write("outside", "".into()).await, Err(Error::Refused(_))));
    assert!(!folder.path().join("outside").exists());
}
