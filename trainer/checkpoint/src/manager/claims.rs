//! Stores and reads the claims by which later learners [fence off](rljob_membership::fencing) earlier ones.

use bytes::Bytes;
use rljob_membership::fencing::{Claim, Judge, Verdict};

use super::CheckpointManager;
use crate::{
    error::Error,
    names::{claim_name, parse_claim},
};

const CLAIMS: &str = "lineages";

fn path(claim: &Claim) -> String {
    format!("{CLAIMS}/{}", claim_name(claim))
}

impl CheckpointManager {
    async fn claims(&self) -> Result<Vec<Claim>, Error> {
        Ok(self.store.list(CLAIMS).await?.files.iter().filter_map(|file| parse_claim(file)).collect())
    }

    /// Claims and returns the next fencing epoch for the learners of `view`, in the job with this UID.
    pub async fn begin_epoch(&self, uid: &str, view: u32) -> Result<u32, Error> {
        let newest_stored = self.names().await?.first().map(|name| name.epoch);
        let claim = Claim::for_new_epoch(uid, view, &self.claims().await?, newest_stored);
        match self.authorize_by(Claim::judge_new_epoch, &claim).await {
            Err(Error::Superseded) => Err(Error::Unavailable("other learners began an epoch at the same time".into())),
            result => result.map(|()| claim.epoch),
        }
    }

    /// Fails unless the claimant may write. If its claim is not in storage yet, stores it first.
    pub async fn authorize(&self, claim: &Claim) -> Result<(), Error> {
        self.authorize_by(Claim::judge, claim).await
    }

    async fn authorize_by(&self, judge: Judge, claim: &Claim) -> Result<(), Error> {
        let mut stored = self.claims().await?;
        if judge(claim, &stored) == Verdict::Unclaimed {
            self.store.write(&path(claim), Bytes::new()).await?;
            stored = self.claims().await?;
        }
        match judge(claim, &stored) {
            Verdict::Allowed => {}
            Verdict::Unclaimed => {
                return Err(Error::Unavailable(format!("{} did not appear", self.store.locate(&path(claim)))));
            }
            Verdict::Fenced { view, is_same_epoch } => return Err(Error::Fenced { view, is_same_epoch }),
            Verdict::Overtaken => return Err(Error::Superseded),
        }
        for old in stored.iter().filter(|other| claim.replaces(other)) {
            self.store.remove_file(&path(old)).await.ok();
        }
        Ok(())
    }
}
