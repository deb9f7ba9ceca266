//! Load from other machines, over the system's ssh.

use std::net::IpAddr;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use load::{Io, Report};

use super::child::{Child, wait_for};
use crate::Method;
use crate::error::Fault;

/// For logging in and opening every connection, and again for handing in the result.
const SLACK: Duration = Duration::from_secs(30);

pub(super) struct Clients<'a> {
    pub method: &'a Method,
    pub stop: &'a AtomicBool,
}

impl Clients<'_> {
    /// This host's address as the first client sees it, once every client has shown that it can
    /// run the generator.
    pub fn greet(&self) -> Result<Option<IpAddr>, Fault> {
        let script =
            format!("{} --version && echo \"$SSH_CONNECTION\"", quote(&self.method.client_tunectl));
        let mut addresses = Vec::new();
        for client in &self.method.clients {
            let answer = Child::run(&mut self.ssh(client, &script), SLACK, self.stop)
                .map_err(|fault| lost(client, fault))?;
            addresses.push(answer.split(' ').next().and_then(|address| address.parse().ok()));
        }
        Ok(addresses.first().copied().flatten())
    }

    /// Starts all clients together, once each has opened its share of the connections.
    pub fn run(&self, url: &str, rate: Option<f64>, io: Io) -> Result<Report, Fault> {
        let names = &self.method.clients;
        let mut running = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let child = Child::spawn(&mut self.ssh(name, &self.script(index, url, rate, io)));
            running.push((name, child.map_err(|cause| lost(name, Fault::Workload(cause)))?));
        }
        for (name, child) in &mut running {
            let state =
                || if child.has_printed("ready") { Some(Ok(())) } else { child.ended().map(Err) };
            let ready = wait_for(SLACK, self.stop, state)?
                .unwrap_or_else(|| Err("it never got ready".to_owned()));
            ready.map_err(|cause| blame(name, Fault::Workload(cause)))?;
        }
        running.iter_mut().for_each(|(_, child)| child.send_line());

        let limit = self.method.warmup + self.method.duration + SLACK;
        let mut reports = Vec::new();
        for (name, child) in &mut running {
            let line = child.finish(limit, self.stop).map_err(|fault| blame(name, fault))?;
            let report =
                serde_json::from_str::<Report>(&line).ok().filter(|report| !report.interrupted);
            reports.push(report.ok_or_else(|| {
                lost(name, Fault::Workload("it gave no whole result".to_owned()))
            })?);
        }
        Ok(Report::merge(&reports).expect("there is a client"))
    }

    fn script(&self, index: usize, url: &str, rate: Option<f64>, io: Io) -> String {
        let (method, count) = (self.method, self.method.clients.len());
        let connections = (method.connections + index) / count;
        let mut words = vec![
            method.client_tunectl.clone(),
            "load".to_owned(),
            "--json".to_owned(),
            "--wait".to_owned(),
            format!("--io={io}"),
            format!("--connections={connections}"),
            format!("--warmup={}ms", method.warmup.as_millis()),
            format!("--duration={}ms", method.duration.as_millis()),
        ];
        words.extend(method.threads.map(|threads| format!("--threads={threads}")));
        words.extend(rate.map(|rate| {
            format!("--rate={}", rate * connections as f64 / method.connections as f64)
        }));
        words.extend(method.headers.iter().map(|header| format!("--header={header}")));
        words.push(url.to_owned());
        words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
    }

    fn ssh(&self, client: &str, script: &str) -> Command {
        let mut ssh = Command::new("ssh");
        if let Some(config) = &self.method.ssh_config {
            ssh.arg("-F").arg(config);
        }
        ssh.args([
            "-T",
            "-oBatchMode=yes",
            "-oConnectTimeout=10",
            "-oServerAliveInterval=3",
            "--",
            client,
            script,
        ]);
        ssh
    }
}

/// Exit status 2 is the generator's own: it ran, and the server is what failed.
fn blame(client: &str, fault: Fault) -> Fault {
    match fault {
        Fault::Workload(cause) if cause.starts_with("it ended with exit status: 2:") => {
            Fault::Workload(format!("client {client}: {cause}"))
        }
        other => lost(client, other),
    }
}

fn lost(client: &str, fault: Fault) -> Fault {
    match fault {
        Fault::Workload(cause) => Fault::ClientLost(format!("client {client}: {cause}")),
        other => other,
    }
}

/// One word for the client's shell.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::super::child::shell;
    use super::*;

    #[test]
    fn clients_share_the_load_and_get_users_text_as_text() {
        let method = Method {
            clients: vec!["a".into(), "b".into()],
            connections: 5,
            headers: vec!["X: it's $(id) `id` \"so\"".into()],
            client_tunectl: "echo".into(),
            ..Method::default()
        };
        let clients = Clients { method: &method, stop: &AtomicBool::new(false) };
        let heard = |index| {
            let script = clients.script(index, "http://h/?a&b", Some(1000.0), Io::Auto);
            Child::run(&mut shell(&script), SLACK, clients.stop).unwrap()
        };
        assert!(heard(0).contains("--connections=2 "));
        assert!(heard(1).contains("--connections=3 "));
        assert!(heard(1).ends_with("--rate=600 --header=X: it's $(id) `id` \"so\" http://h/?a&b"));
    }
}
