//! Leader election on a Lease, so that only one of several replicas acts.
//!
//! Every write names the resource version that it replaces. A follower trusts only its own clock: it takes the lease
//! once it has seen the same resource version for the whole lease duration. The leader stops well before that.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The last observed resource version of the lease, and when it was first observed.
    observed: Option<(Option<String>, Instant)>,
}

impl Election {
    /// Creates an election on the Lease `name` in the operator's namespace.
    pub fn new(client: Client, name: &str, identity: String) -> Self {
        Self { leases: Api::default_namespaced(client), name: name.into(), identity, observed: None }
    }

    /// Waits until this replica leads, and returns the time of the successful request. `on_standby` is called whenever
    /// another replica is seen to lead.
    pub async fn acquire(&mut self, on_standby: impl Fn()) -> Instant {
        loop {
            let requested_at = Instant::now();
            match timeout(RENEW_DEADLINE / 2, self.try_acquire_or_renew()).await {
                Ok(Ok(true)) => {
                    info!(identity = self.identity, "leading");
                    return requested_at;
                }
                Ok(Ok(false)) => on_standby(),
                Ok(Err(error)) => warn!("could not use Lease {}: {error}", self.name),
                Err(_) => warn!("the API server did not answer for Lease {}", self.name),
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Renews the lease, and returns once this replica can no longer be sure that it leads.
    pub async fn renew(&mut self, mut renewed: Instant) {
        loop {
            sleep(RETRY_PERIOD).await;
            let requested_at = Instant::now();
            match timeout_at(renewed + RENEW_DEADLINE, self.try_acquire_or_renew()).await {
                Ok(Ok(true)) => renewed = requested_at,
                Ok(Err(error)) if renewed.elapsed() < RENEW_DEADLINE => warn!("could not renew the lease: {error}"),
                _ => return,
            }
        }
    }

    /// Releases the lease, so that another replica can take over at once. If the release fails, the lease expires a
    /// little later.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            if lease.spec.get_or_insert_default().holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        timeout(RETRY_PERIOD, release).await.ok();
    }

    /// Acquires or renews the lease. Returns false if another replica holds it.
    async fn try_acquire_or_renew(&mut self) -> kube::Result<bool> {
        let found = self.leases.get_opt(&self.name).await?;
        let (exists, mut lease) = (found.is_some(), found.unwrap_or_default());
        let (old, version) = (lease.spec.take().unwrap_or_default(), &lease.metadata.resource_version);
        self.observed.take_if(|(observed, _)| observed != version);
        let unchanged_for = self.observed.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed();
        let is_ours = old.holder_identity.as_ref() == Some(&self.identity);
        if !is_ours && unchanged_for < LEASE_DURATION && old.holder_identity.is_some_and(|holder| !holder.is_empty()) {
            return Ok(false);
        }

        let now = Some(MicroTime(Timestamp::now()));
        lease.metadata.name = Some(self.name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            acquire_time: if is_ours { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(old.lease_transitions.unwrap_or(0).saturating_add((exists && !is_ours).into())),
            ..LeaseSpec::default()
        });
        let written = match exists {
            true => self.leases.replace(&self.name, &PostParams::default(), &lease).await,
            false => self.leases.create(&PostParams::default(), &lease).await,
        };
        written.map(|_| true)
    }
}
