//! The errors of reading and writing a run's storage.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A failure that may be transient, such as a full disk or an unreachable store.
    #[error("{0}")]
    Unavailable(String),
    /// A failure that only the user can fix, such as a wrong address or a missing permission.
    #[error("{0}")]
    Refused(String),
    /// A file is missing, corrupt or too large.
    #[error("{0}")]
    Damaged(String),
    #[error("it has format version {found}, and this release reads version {supported}; use a later release")]
    TooNew { found: u64, supported: u64 },
    /// Another job or run owns the folder.
    #[error("{folder} belongs to {owner}")]
    Owned { folder: String, owner: String },
    /// It has the fields of [`Verdict::Fenced`](rljob_membership::fencing::Verdict::Fenced).
    #[error("the job's learners have gone on in view {view}")]
    Fenced { view: u32, is_same_epoch: bool },
    /// Other learners have claimed a later fencing epoch.
    #[error("later learners have taken over the job's storage")]
    Superseded,
}
