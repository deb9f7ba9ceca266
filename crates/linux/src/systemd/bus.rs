//! systemd's D-Bus API. Calls are rare, so each makes its own connection and leaves nothing behind.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use zbus::zvariant::{DynamicType, OwnedObjectPath};
use zbus::{Connection, Message, MessageStream};

use super::{Units, not_running};

const ADDRESS: &str = "unix:path=/run/dbus/system_bus_socket";
const JOB_ENDS: &str = "type='signal',sender='org.freedesktop.systemd1',\
                        interface='org.freedesktop.systemd1.Manager',member='JobRemoved'";
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct SystemBus;

impl Units for SystemBus {
    fn start(&self, unit: &str) -> io::Result<()> {
        connected(async |bus| start(bus, "StartUnit", unit).await)
    }

    fn stop(&self, unit: &str) -> io::Result<()> {
        connected(async |bus| run_job(bus, "StopUnit", unit).await)
    }

    fn restart(&self, unit: &str) -> io::Result<()> {
        connected(async |bus| start(bus, "RestartUnit", unit).await)
    }

    fn reload(&self) -> io::Result<()> {
        if !is_running() {
            return Ok(());
        }
        connected(async |bus| call(bus, "Reload", &()).await.map(drop))
    }

    fn reboot(&self) -> io::Result<()> {
        let job = ("reboot.target", "replace-irreversibly");
        connected(async |bus| call(bus, "StartUnit", &job).await.map(drop))
    }
}

fn is_running() -> bool {
    Path::new(super::RUNTIME_UNITS).is_dir()
}

fn connected(work: impl AsyncFnOnce(&Connection) -> io::Result<()> + Send) -> io::Result<()> {
    if !is_running() {
        return not_running();
    }
    let session = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let limited = runtime.block_on(async {
            tokio::time::timeout(TIME_LIMIT, async { work(&connect().await?).await }).await
        });
        runtime.shutdown_background();
        limited.map_err(|_| {
            let seconds = TIME_LIMIT.as_secs();
            let message = format!("systemd took over {seconds} s; see `systemctl list-jobs`");
            io::Error::new(io::ErrorKind::TimedOut, message)
        })?
    };
    // On a thread of its own, because the caller may be inside another runtime.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, session)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

async fn connect() -> io::Result<Connection> {
    let connection = async { zbus::connection::Builder::address(ADDRESS)?.build().await };
    connection.await.map_err(|error| io::Error::other(format!("can't reach D-Bus: {error}")))
}

async fn call(
    bus: &Connection,
    method: &str,
    arguments: &(impl serde::Serialize + DynamicType),
) -> io::Result<Message> {
    let (name, path) = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1");
    let manager = "org.freedesktop.systemd1.Manager";
    bus.call_method(Some(name), path, Some(manager), method, arguments).await.map_err(explain)
}

/// A benchmark may restart a unit more often than systemd's start limit allows.
async fn start(bus: &Connection, method: &str, unit: &str) -> io::Result<()> {
    drop(call(bus, "ResetFailedUnit", &unit).await);
    run_job(bus, method, unit).await
}

async fn run_job(bus: &Connection, method: &str, unit: &str) -> io::Result<()> {
    // Roomy, because a full queue would hold up the reply that names our job.
    let mut ends =
        MessageStream::for_match_rule(JOB_ENDS, bus, Some(1024)).await.map_err(explain)?;
    // systemd tells whoever asked for a job how it ended, without a subscription.
    let reply = call(bus, method, &(unit, "replace")).await?;
    let ours: OwnedObjectPath = reply.body().deserialize().map_err(explain)?;
    while let Some(signal) = ends.next().await {
        let (_, job, _, result): (u32, OwnedObjectPath, String, String) =
            signal.and_then(|signal| signal.body().deserialize()).map_err(explain)?;
        match result.as_str() {
            _ if job != ours => {}
            "done" | "skipped" => return Ok(()),
            _ => {
                let advice = format!("see `systemctl status {unit}`");
                return Err(io::Error::other(format!("its job ended as {result:?}; {advice}")));
            }
        }
    }
    Err(io::Error::other("D-Bus closed the connection"))
}

fn explain(error: zbus::Error) -> io::Error {
    let zbus::Error::MethodError(name, Some(text), _) = &error else {
        return io::Error::other(error.to_string());
    };
    let kind = match name.rsplit('.').next() {
        Some("NoSuchUnit") => io::ErrorKind::NotFound,
        Some("AccessDenied" | "InteractiveAuthorizationRequired") => {
            io::ErrorKind::PermissionDenied
        }
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, text.clone())
}
