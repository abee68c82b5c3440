//! The channel through which background tasks request a reconcile.

use futures::channel::mpsc;
use kube::{api::DynamicObject, runtime::reflector::ObjectRef};

/// A channel that triggers a reconcile of a job.
pub type Trigger = mpsc::Sender<ObjectRef<DynamicObject>>;
