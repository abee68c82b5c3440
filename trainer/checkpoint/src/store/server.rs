//! The gRPC server through which a job's learners use its volume. Each call holds at most one part of a file in memory.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rljob_proto::{
    credentials::Credentials,
    v1::{
        ListRequest, ListResponse, Part, ReadRequest, ReadResponse, RemoveRequest, RemoveResponse, RenameRequest,
        RenameResponse, WriteRequest, WriteResponse,
        storage_server::{Storage, StorageServer},
        write_request::Mode,
    },
};
use tokio::{net::TcpListener, sync::Notify, task::block_in_place, time::timeout};
use tonic::{Request, Response, Status, service::InterceptorLayer, transport::server::TcpIncoming};

use super::{
    direct::DirectStore,
    limits::{MAX_MESSAGE_BYTES, PART_BYTES},
    listing::Listing,
};
use crate::error::Error;

/// How long the server must be idle before it obeys a stop signal. When a job is deleted or a node is drained, the
/// learners get their signal at the same time, and then write a checkpoint.
const SHUTDOWN_IDLE_TIME: Duration = Duration::from_secs(8);

/// Serves the folder `root` until `stop` completes and no call has then arrived for a while. It needs a multi-threaded
/// runtime.
pub async fn serve(
    root: &str,
    listener: TcpListener,
    credentials: &Credentials,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let volume = StorageServer::new(Volume { root: root.into(), direct: DirectStore::open(root)? });
    let activity = Arc::new(Notify::new());
    let notifier = activity.clone();
    let record_activity = move |request| {
        notifier.notify_one();
        Ok(request)
    };
    let shutdown = async {
        stop.await;
        while timeout(SHUTDOWN_IDLE_TIME, activity.notified()).await.is_ok() {}
    };
    let (server, guard) = credentials.server();
    let mut server = server.layer(InterceptorLayer::new(guard)).layer(InterceptorLayer::new(record_activity));
    let router = server.add_service(volume.max_decoding_message_size(MAX_MESSAGE_BYTES));
    let served = router.serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), shutdown);
    served.await.map_err(|error| Error::Unavailable(error.to_string()))
}

struct Volume {
    root: PathBuf,
    direct: DirectStore,
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(cause) => Self::permission_denied(cause),
            Error::Damaged(cause) => Self::data_loss(cause),
            other => Self::aborted(other.to_string()),
        }
    }
}

/// Returns `path` if it is a relative path that cannot leave the volume.
fn within_volume(path: &str) -> Result<&str, Error> {
    let is_plain = !path.is_empty() && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    if is_plain { Ok(path) } else { Err(Error::Refused(format!("{path:?} is not a path within the job's volume"))) }
}

impl Volume {
    fn read_part(&self, path: &str, offset: u64) -> io::Result<ReadResponse> {
        // Anything but a regular file counts as missing, because opening a pipe would block forever.
        let size = match self.root.join(path).metadata() {
            Ok(found) if found.is_file() => found.len(),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(ReadResponse::default()),
        };
        let mut file = File::open(self.root.join(path))?;
        file.seek(SeekFrom::Start(offset))?;
        let mut data = Vec::new();
        file.take(PART_BYTES as u64).read_to_end(&mut data)?;
        Ok(ReadResponse { size: Some(size), data: data.into() })
    }

    /// Writes one part of an upload to a staging file, which the last part renames to `path`. The staging file's name
    /// ends in `#` and digits, so listings leave it out. If a part fails, the whole upload is discarded.
    fn write_part(&self, path: &str, part: Part, data: &[u8]) -> Result<(), Error> {
        let upload = format!("{path}#{}", part.upload);
        let staged = self.root.join(&upload);
        let write = || {
            staged.parent().into_iter().try_for_each(fs::create_dir_all)?;
            let file = File::options().write(true).create(part.offset == 0).truncate(false).open(&staged)?;
            file.write_all_at(data, part.offset)?;
            if part.last { file.sync_all() } else { Ok(()) }
        };
        if let Err(error) = write() {
            fs::remove_file(&staged).ok();
            return Err(self.direct.classify_error("write", path, &error));
        }
        if part.last { self.direct.rename(&upload, path) } else { Ok(()) }
    }
}

#[tonic::async_trait]
impl Storage for Volume {
    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListResponse>, Status> {
        let Listing { folders, files } = self.direct.list(within_volume(&request.get_ref().path)?).await?;
        Ok(Response::new(ListResponse { folders, files }))
    }

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<ReadResponse>, Status> {
        let ReadRequest { path, offset } = request.into_inner();
        let path = within_volume(&path)?;
        let part = block_in_place(|| self.read_part(path, offset));
        Ok(Response::new(part.map_err(|error| self.direct.classify_error("read", path, &error))?))
    }

    async fn write(&self, request: Request<WriteRequest>) -> Result<Response<WriteResponse>, Status> {
        let WriteRequest { path, data, mode } = request.into_inner();
        let path = within_volume(&path)?;
        match mode.ok_or_else(|| Status::invalid_argument("a write needs a mode"))? {
            Mode::Part(part) => block_in_place(|| self.write_part(path, part, &data)),
            Mode::Create(_) => self.direct.create(path, data).await,
            Mode::Append(_) => block_in_place(|| self.direct.append(path, &data)),
        }?;
        Ok(Response::new(WriteResponse {}))
    }

    async fn rename(&self, request: Request<RenameRequest>) -> Result<Response<RenameResponse>, Status> {
        let from = within_volume(&request.get_ref().from)?;
        let to = within_volume(&request.get_ref().to)?;
        block_in_place(|| self.direct.rename(from, to))?;
        Ok(Response::new(RenameResponse {}))
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Result<Response<RemoveResponse>, Status> {
        let path = within_volume(&request.get_ref().path)?;
        match request.get_ref().is_folder {
            true => self.direct.remove_folder(path).await,
            false => self.direct.remove_file(path).await,
        }?;
        Ok(Response::new(RemoveResponse {}))
    }
}
