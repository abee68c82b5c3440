//! Who may write to a job's storage.
//!
//! Before a group first writes, it leaves a [`Claim`] in storage, and before each write it looks for later claims. Storage
//! offers no transactions, so a write that has passed this check may still finish. It cannot do harm: either it is a part of
//! the later group's history, or it belongs to an earlier fencing epoch, which readers do not prefer.

/// [`Claim::judge`] or [`Claim::judge_new_epoch`].
pub type Judge = fn(&Claim, &[Claim]) -> Verdict;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claim {
    /// The fencing epoch. A new one begins whenever the job's history may fork.
    pub epoch: u32,
    /// The number of the view in which the claimant adopted its state.
    pub view: u32,
    /// The job's UID.
    pub uid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    /// The claimant may write once it has stored its claim and has been judged again.
    Unclaimed,
    /// The job's learners have gone on in a later view.
    Fenced {
        view: u32,
        /// Whether they have continued the claimant's history.
        is_same_epoch: bool,
    },
    /// Another job has begun a later epoch, or learners of this one have in a view that is no later. A claimant that is
    /// beginning an epoch also gets this verdict if they have begun the same one, and must then choose again.
    Overtaken,
}

impl Claim {
    /// Returns the claim that begins a new epoch. `newest_stored` is the epoch of the newest checkpoint, which may have been
    /// copied into the storage without its claim.
    pub fn for_new_epoch(uid: &str, view: u32, stored: &[Self], newest_stored: Option<u32>) -> Self {
        let latest = stored.iter().map(|claim| claim.epoch).chain(newest_stored).max().unwrap_or(0);
        Self { epoch: latest.saturating_add(1), view, uid: uid.into() }
    }

    /// Decides whether the claimant may write, given the claims in storage.
    pub fn judge(&self, stored: &[Self]) -> Verdict {
        let later = stored.iter().filter(|other| other.uid == self.uid && other.view > self.view);
        match later.max_by_key(|other| other.view) {
            Some(latest) => Verdict::Fenced { view: latest.view, is_same_epoch: latest.epoch == self.epoch },
            None if stored.iter().any(|other| other.epoch > self.epoch) => Verdict::Overtaken,
            None if stored.contains(self) => Verdict::Allowed,
            None => Verdict::Unclaimed,
        }
    }

    /// Decides whether the claimant may begin its epoch. Two leaders that both list the claims before either has stored its
    /// own choose the same epoch, and their histories must not share it.
    pub fn judge_new_epoch(&self, stored: &[Self]) -> Verdict {
        let is_taken = stored.iter().any(|other| other.epoch == self.epoch && other != self);
        match self.judge(stored) {
            Verdict::Allowed | Verdict::Unclaimed if is_taken => Verdict::Overtaken,
            verdict => verdict,
        }
    }

    /// Returns whether `other` may be removed once this claim is allowed, because this one fences off all that it did.
    pub fn replaces(&self, other: &Self) -> bool {
        other.epoch < self.epoch || (other.uid == self.uid && other.view < self.view)
    }
}
