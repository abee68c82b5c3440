//! Direct access to the files in a local folder or in an object store.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    path::{self, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{
    ObjectStore, ObjectStoreExt, PutMode, RetryConfig, WriteMultipart, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, path::Path,
};

use super::{
    limits::{PART_BYTES, check_size},
    listing::Listing,
};
use crate::error::Error;

const MAX_CONCURRENT_PARTS: usize = 4;
/// The `errno` of an I/O error.
const EIO: i32 = 5;
/// Text that marks a permanent error. object_store reports these errors only as text.
const PERMANENT_ERRORS: [&str; 5] =
    ["401 Unauthorized", "403 Forbidden", "NoSuchBucket", "ContainerNotFound", "URL scheme is not allowed"];
/// Text that marks the error of a store that cannot write conditionally.
const UNSUPPORTED_ERRORS: [&str; 4] = ["501 Not Implemented", "not supported", "not permitted", "not implemented"];

/// The backend for a local folder or an object store. [`Store`](super::Store) documents the methods.
#[derive(Clone, Debug)]
pub struct DirectStore {
    location: String,
    objects: Arc<dyn ObjectStore>,
    root: Path,
    /// The absolute path of the location, if it is a local folder.
    folder: Option<PathBuf>,
}

impl DirectStore {
    pub fn open(location: &str) -> Result<Self, Error> {
        let location = if location.len() > 1 { location.strip_suffix('/').unwrap_or(location) } else { location };
        let refused = |cause: &dyn Display| Error::Refused(format!("{location}: {cause}"));
        let (scheme, rest) = location.split_once("://").unwrap_or(("file", location));
        if scheme == "file" {
            let folder = normalize_folder(rest).map_err(|error| refused(&error))?;
            let root = Path::from_absolute_path(&folder).map_err(|error| refused(&error))?;
            let objects = Arc::new(LocalFileSystem::new().with_fsync(true));
            return Ok(Self { location: location.into(), objects, root, folder: Some(folder) });
        }
        // This fails only if a TLS provider is already installed. The operator also uses ring, which needs no CMake.
        #[expect(deprecated, reason = "it lacks post-quantum key exchange")]
        rustls::crypto::ring::default_provider().install_default().ok();
        // Few retries are made here, because callers retry for longer and report the cause.
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
            Arc::new(store)
        }
        let objects = match scheme {
            "s3" => AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build().map(shared),
            "gs" => {
                GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry).build().map(shared)
            }
            "az" => MicrosoftAzureBuilder::from_env().with_container_name(bucket).with_retry(retry).build().map(shared),
            _ => return Err(refused(&"use a folder, or a URI that starts with s3://, gs:// or az://")),
        };
        let objects = objects.map_err(|error| refused(&error))?;
        let root = Path::parse(path).map_err(|error| refused(&error))?;
        Ok(Self { location: location.into(), objects, root, folder: None })
    }

    pub fn locate(&self, path: &str) -> String {
        if path.is_empty() { self.location.clone() } else { format!("{}/{path}", self.location) }
    }

    pub fn is_folder(&self) -> bool {
        self.folder.is_some()
    }

    fn path(&self, path: &str) -> Path {
        self.root.parts().chain(path.split('/').filter(|part| !part.is_empty()).map(Into::into)).collect()
    }

    pub async fn list(&self, folder: &str) -> Result<Listing, Error> {
        let found = self.objects.list_with_delimiter(Some(&self.path(folder))).await;
        let found = found.map_err(|error| self.classify_error("list", folder, &error))?;
        let name = |path: &Path| path.filename().map(String::from);
        Ok(Listing {
            folders: found.common_prefixes.iter().filter_map(name).collect(),
            files: found.objects.iter().filter_map(|object| name(&object.location)).collect(),
        })
    }

    pub async fn read(&self, file: &str, limit: u64) -> Result<Option<Bytes>, Error> {
        let path = &self.path(file);
        let read_error = |error| self.classify_error("read", file, &error);
        // Anything but a regular file counts as missing, because opening a pipe would block forever.
        if self
            .folder
            .as_ref()
            .is_some_and(|folder| folder.join(file).metadata().is_ok_and(|metadata| !metadata.is_file()))
        {
            return Ok(None);
        }
        let size = match self.objects.head(path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(read_error)?.size,
        };
        check_size(file, size, limit)?;
        let starts = stream::iter((0..size).step_by(PART_BYTES));
        let parts = starts.map(|start| self.objects.get_range(path, start..size.min(start + PART_BYTES as u64)));
        let contents = parts.buffered(MAX_CONCURRENT_PARTS).try_collect::<BytesMut>().await.map_err(read_error)?;
        Ok(Some(contents.freeze()))
    }

    pub async fn write(&self, file: &str, mut contents: Bytes) -> Result<(), Error> {
        let path = self.path(file);
        let write = async {
            if self.is_folder() || contents.len() <= PART_BYTES {
                return self.objects.put(&path, contents.into()).await;
            }
            let mut upload = WriteMultipart::new_with_chunk_size(self.objects.put_multipart(&path).await?, PART_BYTES);
            while !contents.is_empty() {
                if let Err(error) = upload.wait_for_capacity(MAX_CONCURRENT_PARTS).await {
                    upload.abort().await.ok();
                    return Err(error);
                }
                upload.put(contents.split_to(contents.len().min(PART_BYTES)));
            }
            upload.finish().await
        };
        write.await.map(drop).map_err(|error| self.classify_error("write", file, &error))
    }

    pub async fn create(&self, file: &str, contents: Bytes) -> Result<(), Error> {
        use object_store::Error::{AlreadyExists, NotImplemented, NotSupported, Precondition};
        match self.objects.put_opts(&self.path(file), contents.clone().into(), PutMode::Create.into()).await {
            Ok(_) | Err(AlreadyExists { .. } | Precondition { .. }) => Ok(()),
            // Some stores have no conditional write, and some file systems have no hard links. The fallback is not
            // atomic.
            Err(error)
                if matches!(error, NotImplemented { .. } | NotSupported { .. })
                    || UNSUPPORTED_ERRORS.iter().any(|text| error.to_string().contains(text)) =>
            {
                if self.read(file, u64::MAX).await?.is_some() { Ok(()) } else { self.write(file, contents).await }
            }
            Err(error) => Err(self.classify_error("write", file, &error)),
        }
    }

    pub fn append(&self, file: &str, contents: &[u8]) -> Result<(), Error> {
        let path = self.folder.as_ref().expect("the store is a folder").join(file);
        let append = || {
            path.parent().into_iter().try_for_each(fs::create_dir_all)?;
            let mut file = fs::File::options().append(true).create(true).open(&path)?;
            let length = file.metadata()?.len();
            file.write_all(contents).inspect_err(|_| _ = file.set_len(length))
        };
        append().map_err(|error| self.classify_error("write", file, &error))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        let folder = self.folder.as_ref().expect("the store is a folder");
        let target = folder.join(to);
        let renamed = fs::rename(folder.join(from), &target);
        let synced = renamed.and_then(|()| fs::File::open(target.parent().unwrap_or(folder))?.sync_all());
        synced.map_err(|error| self.classify_error("write", to, &error))
    }

    pub async fn remove_file(&self, file: &str) -> Result<(), Error> {
        match self.objects.delete(&self.path(file)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.classify_error("remove", file, &error)),
        }
    }

    pub async fn remove_folder(&self, folder: &str) -> Result<(), Error> {
        let Some(root) = &self.folder else {
            for file in self.list(folder).await?.files {
                self.remove_file(&format!("{folder}/{file}")).await?;
            }
            return Ok(());
        };
        match fs::remove_dir_all(root.join(folder)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.classify_error("remove", folder, &error)),
            _ => Ok(()),
        }
    }

    /// Converts the failure of `action` on `path` into a damaged, refused or unavailable [`Error`].
    pub fn classify_error(&self, action: &str, path: &str, error: &(dyn std::error::Error + 'static)) -> Error {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        // Only the root cause is shown. The outer errors hold signed URLs, and timings that would make each retry look
        // like a new failure.
        let cause = causes().last().unwrap_or(error).to_string();
        let cause: String = cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(400).collect();
        let permanent = causes().any(is_permanent) || PERMANENT_ERRORS.iter().any(|text| cause.contains(text));
        let message = format!("could not {action} {}: {cause}", self.locate(path));
        // EIO on a read means a bad block, which no retry repairs and an earlier checkpoint may avoid.
        let is_eio = causes().any(|cause| cause.downcast_ref().and_then(io::Error::raw_os_error) == Some(EIO));
        if action == "read" && is_eio {
            return Error::Damaged(message);
        }
        if permanent { Error::Refused(message) } else { Error::Unavailable(message) }
    }
}

/// Returns whether the type of `error` shows that a retry cannot help.
fn is_permanent(error: &(dyn std::error::Error + 'static)) -> bool {
    use io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    use object_store::Error::{PermissionDenied as Denied, Unauthenticated};
    matches!(error.downcast_ref(), Some(Denied { .. } | Unauthenticated { .. }))
        || matches!(
            error.downcast_ref().map(io::Error::kind),
            Some(PermissionDenied | ReadOnlyFilesystem | NotADirectory)
        )
}

/// Makes `folder` absolute, and canonicalizes the part of it that exists, since object_store refuses `..`.
fn normalize_folder(folder: &str) -> io::Result<PathBuf> {
    let folder = path::absolute(folder)?;
    let resolved =
        folder.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(folder.strip_prefix(part).ok()?)));
    Ok(resolved.unwrap_or(folder).components().collect())
}
