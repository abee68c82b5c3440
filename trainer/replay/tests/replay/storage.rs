//! Shards are saved incrementally, and read back on any number of ranks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use rljob_checkpoint::{Error, ReplayStore, ShardOwner, Store};
use rljob_core::seed::Key;
use rljob_replay::{Allocation, ItemKind, ReplayShard};

use crate::{
    items::check_sequences,
    simulation::{Simulation, layout},
};

struct Rank {
    store: ReplayStore,
    shard: ReplayShard,
    damaged: Vec<String>,
}

impl Rank {
    async fn start(run: &Path, owner: ShardOwner, kind: ItemKind) -> Self {
        let mut store = ReplayStore::new(Store::open(run.to_str().unwrap()).unwrap(), owner);
        let mut shard = ReplayShard::new(layout(kind), 600, 0.6);
        let (parts, mut damaged) = store.find().await.unwrap();
        for part in parts {
            match store.read(&part, shard.layout()).await {
                Ok(loaded) => loaded.into_iter().for_each(|(segment, priorities)| shard.restore(segment, &priorities)),
                Err(error) => damaged.push(error.to_string()),
            }
        }
        Self { store, shard, damaged }
    }

    fn collect(&mut self, simulation: &mut Simulation, batches: usize) {
        for unrolls in (0..batches).map(|_| simulation.collect()) {
            self.shard.insert(&unrolls, &unrolls.rewards.iter().map(|reward| 1. + reward / 7.).collect::<Vec<_>>(), 0.);
        }
    }

    async fn save(&self) -> Result<(), Error> {
        self.store.save(&self.shard.saved_segments()).await
    }

    fn steps(&self) -> u64 {
        self.shard.summary().steps
    }
}

const TRANSITION: ItemKind = ItemKind::Transition { n_steps: 1 };

fn owner(epoch: u32, rank: u32, ranks: u32) -> ShardOwner {
    ShardOwner {
        rank,
        ranks: (0..ranks).collect(),
        division: None,
        epoch,
        attempt: 0,
        first_epoch: 1,
        identity: "Test-v0".into(),
    }
}

async fn start_all(run: &Path, epoch: u32, ranks: u32) -> Vec<Rank> {
    let mut started = Vec::new();
    for rank in 0..ranks {
        started.push(Rank::start(run, owner(epoch, rank, ranks), TRANSITION).await);
    }
    started
}

/// Returns the rounded priority of each step, by its number.
fn contents(ranks: &[Rank]) -> BTreeMap<u32, i64> {
    let of_rank = |rank: &Rank| {
        let summary = rank.shard.summary();
        let draw = rank.shard.draw(&Allocation::new(&[summary], 0, 4 * summary.steps as usize, Key(0)).positions);
        let priorities = draw.priorities.into_iter().map(|priority| (priority * 1e3).round() as i64);
        draw.unrolls.actions.into_iter().map(|number| number as u32).zip(priorities)
    };
    ranks.iter().flat_map(of_rank).collect()
}

fn entries(folder: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn chunks(run: &Path) -> BTreeSet<PathBuf> {
    let files = entries(&run.join("replay")).into_iter().flat_map(|folder| entries(&folder));
    files.filter(|file| file.extension().is_some()).collect()
}

#[tokio::test]
async fn every_step_and_priority_survives_any_change_in_the_number_of_ranks() {
    let (run, mut simulation) = (tempfile::tempdir().unwrap(), Simulation::new(1, 3, 0.1));
    let mut ranks = start_all(run.path(), 1, 2).await;
    ranks.iter_mut().zip([20, 5]).for_each(|(rank, batches)| rank.collect(&mut simulation, batches));
    let expected = contents(&ranks);
    for (epoch, count) in (2..).zip([3, 3, 1, 4, 2]) {
        for rank in &ranks {
            rank.save().await.unwrap();
        }
        assert_eq!(entries(&run.path().join("replay")).len(), ranks.len(), "only one division is kept");
        ranks = start_all(run.path(), epoch, count).await;
        assert_eq!(contents(&ranks), expected);
        assert!(ranks.iter().all(|rank| rank.steps().abs_diff(expected.len() as u64 / u64::from(count)) <= 6));
    }
}

#[tokio::test]
async fn sequences_are_read_back_with_their_states_and_burn_ins() {
    let (run, mut simulation, kind) =
        (tempfile::tempdir().unwrap(), Simulation::new(2, 3, 0.1), ItemKind::Sequence { burn_in: 4 });
    let mut rank = Rank::start(run.path(), owner(1, 0, 1), kind).await;
    for _ in 0..3 {
        rank.collect(&mut simulation, 5);
        rank.save().await.unwrap();
    }
    let resumed = Rank::start(run.path(), owner(2, 0, 1), kind).await;
    assert_eq!(check_sequences(&simulation, &resumed.shard), check_sequences(&simulation, &rank.shard));
}

#[tokio::test]
async fn a_save_writes_only_new_steps_and_removes_only_evicted_ones_even_after_resuming() {
    let (run, mut simulation) = (tempfile::tempdir().unwrap(), Simulation::new(3, 5, 0.));
    let mut before = BTreeSet::new();
    for epoch in 1..=6 {
        let mut rank = Rank::start(run.path(), owner(epoch, 0, 1), TRANSITION).await;
        rank.collect(&mut simulation, 5);
        rank.save().await.unwrap();
        rank.save().await.unwrap();
        // Each save has 150 new steps, and the shard holds 600.
        let after = chunks(run.path());
        assert_eq!((after.difference(&before).count(), after.len()), (1, epoch.min(4) as usize));
        before = after;
    }
}

#[tokio::test]
async fn an_unfinished_division_loses_nothing_and_a_replaced_writer_changes_nothing() {
    let (run, mut simulation) = (tempfile::tempdir().unwrap(), Simulation::new(4, 3, 0.));
    let mut first = start_all(run.path(), 1, 1).await;
    first[0].collect(&mut simulation, 10);
    first[0].save().await.unwrap();
    start_all(run.path(), 2, 2).await[0].save().await.unwrap();
    let expected = contents(&first);
    assert_eq!(contents(&start_all(run.path(), 3, 1).await), expected);

    first[0].collect(&mut simulation, 50);
    assert!(matches!(first[0].save().await, Err(Error::Superseded)));
    assert_eq!(contents(&start_all(run.path(), 4, 3).await), expected);
}

#[tokio::test]
async fn a_damaged_file_costs_only_its_own_steps_and_another_runs_replay_is_ignored() {
    let (run, mut simulation) = (tempfile::tempdir().unwrap(), Simulation::new(5, 5, 0.));
    let mut rank = Rank::start(run.path(), owner(1, 0, 1), TRANSITION).await;
    for _ in 0..3 {
        rank.collect(&mut simulation, 1);
        rank.save().await.unwrap();
    }
    for other in
        [ShardOwner { identity: "Other-v0".into(), ..owner(2, 0, 1) }, ShardOwner { first_epoch: 2, ..owner(2, 0, 1) }]
    {
        assert_eq!(Rank::start(run.path(), other, TRANSITION).await.steps(), 0);
    }

    let files: Vec<_> = chunks(run.path()).into_iter().collect();
    let mut bytes = fs::read(&files[0]).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&files[0], bytes).unwrap();
    fs::remove_file(&files[1]).unwrap();
    let resumed = Rank::start(run.path(), owner(2, 0, 1), TRANSITION).await;
    assert_eq!((resumed.steps(), resumed.damaged.len()), (30, 2));

    fs::write(files[0].with_file_name("index-0002-000000"), "cut").unwrap();
    let resumed = Rank::start(run.path(), owner(3, 0, 1), TRANSITION).await;
    assert!(resumed.steps() == 0 && resumed.damaged[0].contains("index-0002"), "{:?}", resumed.damaged);
}

#[tokio::test]
async fn a_save_whose_index_cannot_be_written_leaves_no_chunk() {
    let (run, mut simulation) = (tempfile::tempdir().unwrap(), Simulation::new(6, 3, 0.));
    let mut rank = Rank::start(run.path(), owner(1, 0, 1), TRANSITION).await;
    rank.collect(&mut simulation, 1);
    rank.save().await.unwrap();
    let before = chunks(run.path());
    let index = before.first().unwrap().with_file_name("index-0001-000000");
    fs::remove_file(&index).and_then(|()| fs::create_dir(&index)).unwrap();
    rank.collect(&mut simulation, 1);
    assert!(rank.save().await.is_err());
    assert_eq!(chunks(run.path()), before);
}

#[tokio::test]
async fn suppressed_items_are_not_drawn_again_even_after_resuming() {
    let (run, mut simulation) = (tempfile::tempdir().unwrap(), Simulation::new(7, 3, 0.));
    let mut ranks = start_all(run.path(), 1, 1).await;
    ranks[0].collect(&mut simulation, 5);
    let mut expected = contents(&ranks);
    let draw = ranks[0].shard.draw(&Allocation::new(&[ranks[0].shard.summary()], 0, 8, Key(1)).positions);
    ranks[0].shard.suppress(&draw);
    draw.unrolls.actions.iter().for_each(|&number| assert!(expected.remove(&(number as u32)).is_some()));
    assert_eq!(contents(&ranks), expected);
    ranks[0].save().await.unwrap();
    assert_eq!(contents(&start_all(run.path(), 2, 1).await), expected);
}
