//! The operator's own key, from which it derives each job's token. The operator therefore never reads a token back, and
//! needs no right to read the Secrets of the namespaces that it serves.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::PostParams};
use rljob_proto::credentials::{derive_token, generate_token};
use serde_json::json;

const FIELD: &str = "key";
const MIN_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("there is no source of random numbers: {0}")]
    Random(String),
    #[error(
        "its field `{FIELD}` must hold at least {MIN_BYTES} bytes; correct it, or delete the Secret if no job is unfinished"
    )]
    TooShort,
}

#[derive(Clone)]
pub struct OperatorKey(Vec<u8>);

impl OperatorKey {
    /// Reads the key from the Secret `name` in the operator's namespace, and creates that Secret if there is none.
    pub async fn load(client: Client, name: &str) -> Result<Self, KeyError> {
        let secrets = Api::<Secret>::default_namespaced(client);
        let secret = match secrets.get_opt(name).await? {
            Some(secret) => secret,
            None => {
                let key = generate_token().map_err(|error| KeyError::Random(error.to_string()))?;
                let new = json!({"metadata": {"name": name}, "immutable": true, "stringData": {FIELD: key}});
                let new = serde_json::from_value(new).expect("the manifest is well formed");
                match secrets.create(&PostParams::default(), &new).await {
                    // Another replica has created it meanwhile.
                    Err(kube::Error::Api(status)) if status.is_already_exists() => secrets.get(name).await?,
                    created => created?,
                }
            }
        };
        let key = secret.data.and_then(|mut data| data.remove(FIELD)).filter(|key| key.0.len() >= MIN_BYTES);
        key.map(|key| Self(key.0)).ok_or(KeyError::TooShort)
    }

    pub fn token(&self, job_uid: &str) -> String {
        derive_token(&self.0, job_uid)
    }
}
