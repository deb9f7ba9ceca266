//! A workload, made ready to run.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::atomic::AtomicBool;

use load::Io;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::Surroundings;
use super::child::{Child, shell};
use super::server::{self, Endpoint};
use super::traffic::Traffic;
use crate::error::Fault;
use crate::record::Measurement;
use crate::{Error, Method, Workload};

pub(super) enum Job {
    Command(String),
    Load { url: String, endpoint: Endpoint, server: Server, client_cpus: Vec<usize> },
}

pub(super) enum Server {
    Running,
    Script(String),
    Reference { address: SocketAddr, cpus: Vec<usize> },
}

impl Job {
    /// `seen_as` is this host's address, as the clients see it.
    pub fn new(
        workload: &Workload,
        method: &Method,
        seen_as: Option<IpAddr>,
        stop: &AtomicBool,
    ) -> Result<Self, Error> {
        let mut client_cpus = Vec::new();
        let (url, server) = match workload.clone() {
            Workload { command: Some(script), .. } => return Ok(Self::Command(script)),
            Workload { url: Some(url), server, .. } => {
                (url, server.map_or(Server::Running, Server::Script))
            }
            _ => {
                let here =
                    seen_as.or(method.clients.is_empty().then_some(Ipv4Addr::LOCALHOST.into()));
                let address =
                    server::reference_address(method.listen, here).map_err(Error::Invalid)?;
                let mut cpus = Vec::new();
                if method.clients.is_empty() {
                    (cpus, client_cpus) = halves_of_the_cpus();
                }
                (format!("http://{address}/json"), Server::Reference { address, cpus })
            }
        };
        Traffic { method, url: &url, cpus: &[], io: Io::Auto, stop }
            .plan(None)
            .map_err(Error::invalid)?;
        let endpoint = Endpoint::of(&url).map_err(Error::Invalid)?;
        if !endpoint.has_route()
            && (method.clients.is_empty() || !matches!(server, Server::Running))
        {
            return Err(Error::Invalid(format!(
                "this host has no route to {url}; is the link up?"
            )));
        }
        if endpoint.is_loopback() && seen_as.is_some_and(|address| !address.is_loopback()) {
            return Err(Error::Invalid(format!(
                "to a client, {url} is the client itself; use an address of this host"
            )));
        }
        Ok(Self::Load { url, endpoint, server, client_cpus })
    }

    pub fn reference_port(&self) -> Option<u16> {
        match self {
            Self::Load { server: Server::Reference { address, .. }, .. } => Some(address.port()),
            _ => None,
        }
    }

    pub fn serve(&self, around: &Surroundings, io: Io) -> Result<Option<Child>, Fault> {
        let Self::Load { endpoint, server, .. } = self else { return Ok(None) };
        let mut command = match server {
            Server::Running => return Ok(None),
            Server::Script(script) => shell(script),
            Server::Reference { address, cpus } => {
                let mut command = Command::new(around.tunectl);
                command.args(["serve", "--listen", &address.to_string(), "--io", &io.to_string()]);
                if !cpus.is_empty() {
                    command
                        .arg("--cpus")
                        .arg(cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
                }
                command
            }
        };
        endpoint.serve(&mut command, around.method.patience, around.stop).map(Some)
    }

    pub fn run(&self, around: &Surroundings, io: Io) -> Result<Measurement, Fault> {
        let Surroundings { method, stop, .. } = *around;
        match self {
            Self::Load { url, client_cpus, .. } => {
                Traffic { method, url, cpus: client_cpus, io, stop }.measure()
            }
            Self::Command(script) => {
                let line = Child::run(&mut shell(script), method.patience, stop)?;
                let score =
                    line.parse::<f64>().ok().filter(|score| score.is_normal() && *score > 0.0);
                let line: String = line.chars().take(80).collect();
                let unfit = || {
                    Fault::Workload(format!(
                        "its last line must be a number above zero, and is {line:?}"
                    ))
                };
                Ok(Measurement { score: score.ok_or_else(unfit)?, ..Measurement::default() })
            }
        }
    }
}

/// For the server and for a generator on the same host. A single CPU is shared.
fn halves_of_the_cpus() -> (Vec<usize>, Vec<usize>) {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let mut cpus: Vec<usize> =
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    let upper = cpus.split_off(cpus.len() / 2);
    (cpus, upper)
}
