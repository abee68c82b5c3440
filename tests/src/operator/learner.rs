//! A fake of a learner's Control service on loopback, which reports whatever the test sets.

use std::{
    future,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    process,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use rljob_config::worker::Transport;
use rljob_proto::{
    credentials::Credentials,
    v1::{
        GetProgressRequest, Health, Limits, Report, SetLimitsResponse, View, WatchHealthRequest,
        control_server::{Control, ControlServer},
    },
};
use tokio::runtime::{Builder, Runtime};
use tonic::{Request, Response, Status, transport::server::TcpIncoming};

use super::kubelet::Kubelet;
use crate::cluster::Job;

#[derive(Default)]
pub struct State {
    pub report: Report,
    /// The limits that the operator sent last.
    pub limits: Option<Limits>,
    /// The view that the operator sent last.
    pub view: View,
    /// Whether the learner claims to have the state of that view.
    pub has_state: bool,
    /// While this is set, `GetProgress` calls never return.
    pub frozen: bool,
    pub polls: u32,
}

/// The loopback addresses that one process may use.
const HOSTS: u32 = 1 << 12;

pub struct Learner {
    pub address: IpAddr,
    service: Service,
    _runtime: Runtime,
}

impl Learner {
    /// Serves on the port of a job's pod, behind the job's token, and marks the pod as running there.
    pub fn start(job: &Job, pod: &str) -> Self {
        let manifest = job.namespace.await_object(&job.pod(pod), "its creation", |_| true);
        let port = manifest["spec"]["containers"][0]["ports"][0]["containerPort"].as_u64().expect("a port") as u16;
        let is_first_version = job.status()["pinned"]["version"] == 1;
        let transport = if is_first_version { Transport::Plaintext } else { Transport::MutualTls };
        let learner = Self::serve(&job.token(), transport, port);
        Kubelet(job).run(pod, Some(learner.address));
        learner
    }

    /// Serves on a loopback address of its own, since the port is fixed.
    pub fn serve(token: &str, transport: Transport, port: u16) -> Self {
        static NEXT_HOST: AtomicU32 = AtomicU32::new(2);
        let (mut builder, guard) = Credentials::new(token, transport).expect("a valid token").server();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let _entered = runtime.enter();
        let network = u32::from(Ipv4Addr::new(127, 0, 0, 0)) + process::id() % HOSTS * HOSTS;
        let next_address = |_| IpAddr::from(Ipv4Addr::from(network + NEXT_HOST.fetch_add(1, Relaxed) % HOSTS));
        let bind = |ip| Some((ip, TcpIncoming::bind(SocketAddr::new(ip, port)).ok()?));
        let (address, incoming) = (0..HOSTS).map(next_address).find_map(bind).expect("a free loopback address");
        let service = Service::default();
        let server = ControlServer::with_interceptor(service.clone(), guard);
        runtime.spawn(builder.add_service(server).serve_with_incoming(incoming));
        Self { address, service, _runtime: runtime }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.service.state()
    }
}

#[derive(Clone, Default)]
struct Service(Arc<Mutex<State>>);

impl Service {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no test has panicked with the lock")
    }
}

#[tonic::async_trait]
impl Control for Service {
    async fn get_progress(&self, _: Request<GetProgressRequest>) -> Result<Response<Report>, Status> {
        self.state().polls += 1;
        if self.state().frozen {
            future::pending::<()>().await;
        }
        Ok(Response::new(self.state().report.clone()))
    }

    async fn set_limits(&self, request: Request<Limits>) -> Result<Response<SetLimitsResponse>, Status> {
        let mut state = self.state();
        state.report.limits_revision = request.get_ref().revision;
        state.limits = Some(request.into_inner());
        Ok(Response::new(SetLimitsResponse {}))
    }

    async fn watch_health(&self, request: Request<WatchHealthRequest>) -> Result<Response<Health>, Status> {
        let WatchHealthRequest { view, known, wait_seconds } = request.into_inner();
        view.into_iter().for_each(|view| self.state().view = view);
        let health = || {
            let State { view, has_state, .. } = &*self.state();
            Health {
                view: view.number,
                is_ready: true,
                state_view: view.number * u32::from(*has_state),
                has_waited: false,
            }
        };
        let change = async {
            while Some(health()) == known {
                tokio::time::sleep(Duration::from_millis(50) * wait_seconds).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(wait_seconds.into()), change).await.ok();
        Ok(Response::new(health()))
    }
}
