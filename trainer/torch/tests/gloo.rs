//! The results of the collectives over real Gloo, and what a rank frees when it gives up on its peers.

use std::{
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use rljob_torch::{Collective, Member, MemoryStore, ProcessGroup, Store, loopback};
use tch::{Device, Kind, Tensor};

/// With these, some ranks have no values to pass on, the last segment is short, and a rank has one or several segments.
const LENGTHS: [i64; 6] = [0, 1, 3, 7, 1001, 3_000_001];

/// Returns what `work` returns on each of `size` ranks.
fn on_ranks<T: Send>(size: usize, work: impl Fn(&mut ProcessGroup) -> T + Sync) -> Vec<T> {
    let run = |mut group: ProcessGroup| {
        let result = work(&mut group);
        group.final_barrier();
        result
    };
    thread::scope(|scope| {
        let ranks: Vec<_> = loopback(size).into_iter().map(|group| scope.spawn(move || run(group))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

/// Returns values that differ by rank and by place, and whose sum depends on the order of addition.
fn values(rank: usize, length: i64) -> Tensor {
    (Tensor::arange(length, (Kind::Float, Device::Cpu)) + 0.7 * (rank + 1) as f64).sin()
}

#[test]
fn an_all_reduce_gives_every_rank_the_same_bits_of_the_sum() {
    for size in 1..=5 {
        let sums = on_ranks(size, |group| {
            LENGTHS.map(|length| {
                let mut tensor = values(group.rank(), length);
                group.all_reduce(&mut tensor).unwrap();
                tensor
            })
        });
        for (index, length) in LENGTHS.into_iter().enumerate() {
            let expected = (0..size).map(|rank| values(rank, length)).reduce(|sum, next| sum + next).unwrap();
            assert!(sums[0][index].allclose(&expected, 0., 1e-5, false), "{size} ranks, {length} values");
            assert!(sums.iter().all(|of_rank| of_rank[index].equal(&sums[0][index])), "{size} ranks, {length} values");
        }
    }
}

#[test]
fn every_kind_of_number_is_summed_even_if_it_needs_a_gradient() {
    on_ranks(3, |group| {
        for kind in [Kind::Uint8, Kind::Int64, Kind::Half, Kind::BFloat16, Kind::Double] {
            let ramp = Tensor::arange(10, (kind, Device::Cpu)).view([2, 5]);
            let mut tensor = ramp.copy().set_requires_grad(kind == Kind::Double);
            group.all_reduce(&mut tensor).unwrap();
            assert!(tensor.equal(&(ramp * 3)), "{kind:?}");
        }
    });
}

#[test]
fn a_broadcast_from_any_root_reaches_every_rank() {
    for size in 1..=6 {
        on_ranks(size, |group| {
            for (root, length) in (0..size).flat_map(|root| [0, 1, 300_001].map(|length| (root, length))) {
                let mut tensor = values(group.rank(), length);
                group.broadcast(&mut tensor, root).unwrap();
                assert!(tensor.equal(&values(root, length)), "{length} values from rank {root} of {size}");
            }
        });
    }
}

#[test]
fn a_tensor_with_gaps_and_a_root_outside_the_group_are_refused() {
    let error = loopback(1)[0].all_reduce(&mut values(0, 8).slice(0, 0, 8, 2)).unwrap_err();
    assert_eq!(error.0, "a collective operation needs a contiguous tensor");
    assert_eq!(loopback(1)[0].broadcast(&mut values(0, 8), 1).unwrap_err().0, "cannot broadcast from rank 1 of 1");
}

/// A store that is closed from a given time on.
struct ClosingStore {
    store: Arc<MemoryStore>,
    closes_at: OnceLock<Instant>,
}

impl ClosingStore {
    fn new(store: &Arc<MemoryStore>) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), closes_at: OnceLock::new() })
    }

    /// Leaves a rank the time to start waiting.
    fn close_soon(&self) {
        self.closes_at.set(Instant::now() + Duration::from_millis(300)).unwrap();
    }

    /// Gloo keeps its store for as long as it keeps its threads and sockets. Its own timeouts are longer than this wait.
    fn await_release(self: &Arc<Self>) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while Arc::strong_count(self) > 1 {
            assert!(Instant::now() < deadline, "Gloo is still running");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Store for ClosingStore {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        self.store.set(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Option<Vec<u8>> {
        self.store.get(key, timeout)
    }

    fn is_closed(&self) -> bool {
        self.closes_at.get().is_some_and(|&time| Instant::now() > time)
    }
}

/// Rank 0 has the lowest address, so Gloo has the others connect to it.
fn member(rank: usize, size: usize) -> Member {
    let address = [127, 0, 0, 1 + rank as u8].into();
    Member { rank, size, address, device: Device::Cpu, timeout: Duration::from_secs(300) }
}

#[test]
fn closing_the_store_ends_a_wait_for_a_peer_that_stays_connected_and_frees_gloo() {
    // The operations wait in a ring, for a send, and for a receive.
    for root in [None, Some(0), Some(1)] {
        let store = Arc::new(MemoryStore::default());
        let closing = ClosingStore::new(&store);
        let idle = thread::spawn(move || ProcessGroup::join(store, member(1, 2)).unwrap());
        let mut group = ProcessGroup::join(closing.clone(), member(0, 2)).unwrap();
        let _idle = idle.join().unwrap();
        closing.close_soon();
        let result = match root {
            None => group.all_reduce(&mut values(0, 8)),
            Some(root) => group.broadcast(&mut values(0, 8), root),
        };
        assert_eq!(result.unwrap_err().0, "the group was dissolved");
        drop(group);
        closing.await_release();
    }
}

#[test]
fn closing_the_store_ends_a_wait_for_peers_that_died_before_connecting_and_frees_gloo() {
    /// A rank with this store publishes its address, and then fails.
    struct WriteOnlyStore(Arc<MemoryStore>);
    impl Store for WriteOnlyStore {
        fn set(&self, key: &str, value: &[u8]) -> bool {
            self.0.set(key, value)
        }
        fn get(&self, _: &str, _: Duration) -> Option<Vec<u8>> {
            None
        }
    }
    let store = Arc::new(MemoryStore::default());
    for rank in [1, 2] {
        assert!(ProcessGroup::join(Arc::new(WriteOnlyStore(store.clone())), member(rank, 3)).is_err());
    }
    let closing = ClosingStore::new(&store);
    closing.close_soon();
    assert_eq!(ProcessGroup::join(closing.clone(), member(0, 3)).err().unwrap().0, "the group was dissolved");
    closing.await_release();
}
