//! The HTTP API. Every port serves all of it, and every request passes the one guard first.

mod broker;
mod config;
mod coordinator;
mod error;
mod guard;
mod lanes;
mod lookups;
mod previews;
mod push;
mod query;
mod query_threads;
mod sql_tasks;
mod statements;
mod status;
mod supervisors;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{Method, StatusCode};
use axum::serve::ListenerExt;
use axum::{Router, ServiceExt, middleware};
use ogham_engine::Engine;
use ogham_ingest::{Realtime, Tasks};
use ogham_input::{Access, FetchPolicy, ReadPolicy};
use ogham_storage::Store;
use ogham_types::{Budget, Error, ErrorKind, Result};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower::Layer;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::normalize_path::NormalizePathLayer;

pub use config::{Config, Listen, default_memory_bytes};
use error::ApiError;
use guard::Guard;
use query::Queries;

/// Queries are parsed and evaluated by recursion, to the depth that their limits allow. Unused stack costs nothing.
const STACK_BYTES: usize = 64 << 20;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// What the routes share.
struct App {
    store: Arc<Store>,
    engine: Arc<Engine>,
    tasks: Arc<Tasks>,
    realtime: Arc<Realtime>,
    lookups: ogham_lookups::Registry,
    queries: Queries,
    statements: statements::Statements,
    memory_bytes: usize,
}

type Shared = axum::extract::State<Arc<App>>;

pub struct Server {
    app: Arc<App>,
    addresses: Vec<SocketAddr>,
    stop: watch::Sender<bool>,
    listeners: JoinSet<()>,
}

/// The runtime that a server needs.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    runtime.map_err(|error| Error::internal(format!("cannot start threads: {error}")))
}

impl Server {
    /// When this returns, the server answers.
    pub async fn start(config: Config) -> Result<Self> {
        let guard = Guard::new(&config)?;
        // The memory limit is shared out: two fifths to queries, one each to tasks and streams, and the last to
        // caches and lookups.
        let fifth = config.memory_bytes / 5;
        let store = Store::open(&config.data_folder, Budget::new(fifth / 4 * 3)).await?;
        let private = [&config.private_files[..], &[store.folder().to_owned()]].concat();
        let policy = match (&config.readable_folders[..], config.is_loopback()) {
            ([], true) => ReadPolicy::new(&[".".into()], false, &private)?,
            (folders, _) => ReadPolicy::new(folders, true, &private)?,
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let fetch = FetchPolicy { private_hosts: (!config.is_loopback()).then(|| config.fetchable_hosts.clone()) };
        let access = Access { read: policy, fetch, uploads: Default::default() };
        let lookups = ogham_lookups::Registry::start(store.clone(), access.clone(), Budget::new(fifth / 4)).await?;
        let realtime = Realtime::start(store.clone(), access.clone(), fifth, cores).await?;
        let listed = realtime.clone();
        let supervisors =
            Box::new(move || listed.supervisors().iter().map(|supervisor| supervisor.summary_with_spec()).collect());
        let app = Arc::new(App {
            engine: Engine::new(store.clone(), 2 * fifth, cores, supervisors)?,
            realtime,
            lookups,
            tasks: Tasks::new(store.clone(), access, fifth, cores),
            queries: Queries::new(config.query_context.clone(), cores)?,
            statements: Default::default(),
            memory_bytes: config.memory_bytes,
            store,
        });

        let mut server =
            Self { app, addresses: Vec::new(), stop: watch::Sender::new(false), listeners: JoinSet::new() };
        for Listen { address, is_optional } in config.listen {
            match TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener))) {
                Ok((bound, listener)) => server.serve(listener, bound, guard.for_listener(bound)),
                Err(error) if is_optional => tracing::warn!(%address, %error, "not listening on this port of Druid's"),
                Err(error) => {
                    return Err(Error::invalid(format!("cannot listen on {address}: {error}; give another --listen")));
                }
            }
        }
        Ok(server)
    }

    fn serve(&mut self, listener: TcpListener, address: SocketAddr, guard: Arc<Guard>) {
        let router = routes()
            .with_state(self.app.clone())
            .layer(middleware::from_fn_with_state(guard, guard::check))
            .layer(CatchPanicLayer::custom(|_| axum::response::IntoResponse::into_response(ApiError::bug())));
        let service = ServiceExt::<Request>::into_make_service(NormalizePathLayer::trim_trailing_slash().layer(router));
        let listener = listener.tap_io(|socket| {
            if let Err(error) = socket.set_nodelay(true) {
                tracing::debug!(%error, "cannot send small replies at once");
            }
        });
        let mut stop = self.stop.subscribe();
        let serving = axum::serve(listener, service)
            .with_graceful_shutdown(async move { drop(stop.wait_for(|&stop| stop).await) });
        self.listeners.spawn(async move {
            if let Err(error) = serving.await {
                tracing::error!(%address, %error, "the listener failed");
            }
        });
        self.addresses.push(address);
    }

    /// In the order of the configuration.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Takes no more requests, gives those under way a few seconds, and stops the tasks.
    pub async fn stop(self) {
        self.stop.send_replace(true);
        self.app.tasks.shut_down(None);
        if tokio::time::timeout(SHUTDOWN_GRACE, self.listeners.join_all()).await.is_err() {
            tracing::warn!("stopping with requests still under way");
        }
        self.app.realtime.stop();
        self.app.store.catalog().close().await;
    }
}

/// Does work that may wait for files or other hosts on a thread that may wait.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ApiError::bug().0)?
}

fn routes() -> Router<Arc<App>> {
    let unknown = |request: Request| async move {
        let route = ogham_types::quoted(&format!("{} {}", request.method(), request.uri().path()));
        ApiError(Error::new(ErrorKind::NotFound, format!("the route {route} is unknown or not implemented")))
    };
    let wrong_method = |method: Method| async move {
        (StatusCode::METHOD_NOT_ALLOWED, ApiError(Error::invalid(format!("this route does not take {method}"))))
    };
    let routes = Router::new()
        .merge(status::routes())
        .merge(query::routes())
        .merge(tasks::routes())
        .merge(sql_tasks::routes())
        .merge(statements::routes())
        .merge(previews::routes())
        .merge(coordinator::routes());
    let routes =
        routes.merge(push::routes()).merge(supervisors::routes()).merge(lookups::routes()).merge(broker::routes());
    routes.fallback(unknown).method_not_allowed_fallback(wrong_method).layer(DefaultBodyLimit::disable())
}
