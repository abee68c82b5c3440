//! The Secret that holds a job's token.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::{applier::Applier, create::classify};
use crate::{
    names::{self, TOKEN_KEY},
    observe::CreateError,
    render,
};

/// Creates the job's Secret, unless it exists.
pub async fn create(applier: &Applier<'_>, token: &str) -> Result<(), CreateError> {
    match applier.create("secrets", &render::secret(applier.job, token)).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        result => result.map_err(|error| classify(&error, None)),
    }
}

/// Reads the random token that the first release gave a job. Returns `None` if the Secret is gone, or if the chart has not
/// granted the right to read it.
pub async fn read(applier: &Applier<'_>) -> Result<Option<String>, CreateError> {
    let secrets = Api::<Secret>::namespaced(applier.client.clone(), &applier.job.namespace);
    match secrets.get(&names::secret(applier.job)).await {
        Ok(secret) => Ok(secret.data.and_then(|mut data| String::from_utf8(data.remove(TOKEN_KEY)?.0).ok())),
        Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => Ok(None),
        Err(error) => Err(classify(&error, None)),
    }
}
