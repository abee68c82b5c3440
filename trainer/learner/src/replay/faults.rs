//! Counts what went wrong in the storage of replay. The ranks add up their counts, since only rank 0's warnings are reported.

use crate::status::LearnerStatus;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StorageFaults {
    pub damaged_files: u64,
    pub failed_saves: u64,
}

impl StorageFaults {
    pub fn warn(self, status: &LearnerStatus) {
        if self.damaged_files > 0 {
            let message = "some of its files are damaged, and their steps are left out; the learners' logs name them";
            status.warn("reading replay", message);
        }
        if self.failed_saves > 0 {
            let message = "a save failed, so storage lacks recent steps; the learners' logs have the cause";
            status.warn("saving replay", message);
        }
    }
}
