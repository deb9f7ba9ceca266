//! Read-only HTTP on a Unix socket, on a thread of its own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, Semaphore, broadcast};
use tokio::time::Instant;

use super::{events, metrics};
use crate::{Error, JSON_VERSION, Paths, Status, Tuner};

/// For each user, so that none can lock another out.
const MOST_CLIENTS_EACH: usize = 64;
const MOST_CLIENTS: usize = 512;
/// For a whole exchange, other than the stream of events.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MOST_REQUEST_BYTES: usize = 8192;

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;
/// The status, and the metrics that go with it.
type Reading = Arc<Result<(Status, String), String>>;

/// Removes the socket when dropped.
pub(super) struct Socket {
    path: PathBuf,
    _only_daemon: File,
}

impl Drop for Socket {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

pub(super) fn serve(paths: &Paths, events: broadcast::Sender<Bytes>) -> Result<Socket, Error> {
    let path = paths.socket();
    let open = || -> io::Result<File> {
        linux::files::make_folder(&paths.runtime)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(paths.runtime.join("daemon.lock"))?;
        lock.try_lock().map_err(|_| io::Error::other("another hosttune daemon is running"))?;
        drop(fs::remove_file(&path));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_keep_alive(Duration::from_secs(1))
            .build()?;
        let listener = runtime.block_on(async { UnixListener::bind(&path) })?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
        let server = Arc::new(Server { paths: paths.clone(), events, last: Mutex::default() });
        std::thread::Builder::new()
            .name("socket".to_owned())
            .spawn(move || runtime.block_on(server.accept(listener)))?;
        Ok(lock)
    };
    let lock = open()
        .map_err(|error| Error::Other(format!("can't listen on {}: {error}", path.display())))?;
    Ok(Socket { path, _only_daemon: lock })
}

struct Server {
    paths: Paths,
    events: broadcast::Sender<Bytes>,
    last: Mutex<Option<Taken>>,
}

struct Taken {
    began: Instant,
    rest_until: Instant,
    reading: Reading,
}

impl Server {
    async fn accept(self: Arc<Self>, listener: UnixListener) {
        let everyone = Arc::new(Semaphore::new(MOST_CLIENTS));
        let mut users: HashMap<u32, Arc<Semaphore>> = HashMap::new();
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // Out of descriptors, which only time mends.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let uid = client.peer_cred().map_or(u32::MAX, |peer| peer.uid());
            let user =
                users.entry(uid).or_insert_with(|| Arc::new(Semaphore::new(MOST_CLIENTS_EACH)));
            match (Arc::clone(user).try_acquire_owned(), Arc::clone(&everyone).try_acquire_owned())
            {
                (Ok(own), Ok(shared)) => {
                    let server = Arc::clone(&self);
                    tokio::spawn(async move {
                        server.talk(client).await;
                        drop((own, shared));
                    });
                }
                _ => {
                    let refusal = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 17\r\n\r\ntoo many clients\n";
                    drop(client.into_std().and_then(|mut client| client.write_all(refusal)));
                }
            }
        }
    }

    async fn talk(&self, client: UnixStream) {
        let streaming = AtomicBool::new(false);
        let service = service_fn(|request: hyper::Request<_>| {
            let (method, path, streaming) =
                (request.method().clone(), request.uri().path().to_owned(), &streaming);
            async move { Ok::<_, Infallible>(self.answer(&method, &path, streaming).await) }
        });
        let mut builder = http1::Builder::new();
        builder.keep_alive(false).max_buf_size(MOST_REQUEST_BYTES).header_read_timeout(None);
        let mut exchange = std::pin::pin!(builder.serve_connection(TokioIo::new(client), service));
        if tokio::time::timeout(TIME_LIMIT, &mut exchange).await.is_err()
            && streaming.load(Ordering::Relaxed)
        {
            drop(exchange.await);
        }
    }

    async fn answer(&self, method: &Method, path: &str, streaming: &AtomicBool) -> Reply {
        if !["/v1/status", "/v1/diff", "/v1/events", "/metrics"].contains(&path) {
            return failure(
                StatusCode::NOT_FOUND,
                "the routes are /v1/status, /v1/diff, /v1/events and /metrics",
            );
        }
        if method != Method::GET && method != Method::HEAD {
            let mut reply = failure(
                StatusCode::METHOD_NOT_ALLOWED,
                "this socket only reads; use tunectl to change things",
            );
            reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return reply;
        }
        let events = self.events.subscribe();
        let reading = self.read().await;
        let (status, metrics) = match &*reading {
            Ok(reading) => reading,
            Err(error) => return failure(StatusCode::INTERNAL_SERVER_ERROR, error),
        };
        match path {
            "/v1/status" => whole("application/json", format!("{}\n", json!(status))),
            "/v1/diff" => {
                whole("application/json", format!("{}\n", json!(status.report.differences())))
            }
            "/metrics" => whole("text/plain; version=0.0.4; charset=utf-8", metrics.clone()),
            _ => {
                streaming.store(true, Ordering::Relaxed);
                stream_from(events::status_line(status), events)
            }
        }
    }

    /// Reads the host afresh. Requests that wait together share one reading, and a rest after each
    /// keeps a flood of them to a fifth of a CPU.
    async fn read(&self) -> Reading {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Some(taken) if taken.began >= asked => return Arc::clone(&taken.reading),
            Some(taken) => tokio::time::sleep_until(taken.rest_until).await,
            None => {}
        }
        let (began, paths) = (Instant::now(), self.paths.clone());
        let read = tokio::task::spawn_blocking(move || {
            let tuner = Tuner::live(paths);
            let status = tuner.status().map_err(|error| error.to_string())?;
            let metrics = metrics::render(&status, tuner.host());
            Ok((status, metrics))
        });
        let reading = Arc::new(read.await.unwrap_or_else(|error| Err(error.to_string())));
        let rest_until = Instant::now() + (began.elapsed() * 4).min(Duration::from_secs(2));
        *last = Some(Taken { began, rest_until, reading: Arc::clone(&reading) });
        reading
    }
}

fn reply(kind: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

fn whole(kind: &'static str, text: String) -> Reply {
    reply(kind, Full::from(text).boxed_unsync())
}

fn failure(code: StatusCode, error: &str) -> Reply {
    let mut reply = whole(
        "application/json",
        format!("{}\n", json!({ "version": JSON_VERSION, "error": error })),
    );
    *reply.status_mut() = code;
    reply
}

fn stream_from(first: Bytes, events: broadcast::Receiver<Bytes>) -> Reply {
    let rest = stream::unfold(events, |mut events| async move {
        match events.recv().await {
            Ok(line) => Some((line, events)),
            Err(broadcast::error::RecvError::Lagged(missed)) => {
                Some((events::line("missed", json!({ "count": missed })), events))
            }
            Err(broadcast::error::RecvError::Closed) => None,
        }
    });
    let frames = stream::iter([first]).chain(rest).map(|line| Ok(Frame::data(line)));
    reply("application/x-ndjson", StreamBody::new(frames).boxed_unsync())
}
