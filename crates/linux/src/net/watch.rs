//! The kernel's notifications of links, ethtool settings, qdiscs and hot-plug.
//!
//! Changes to RSS, to sysfs files and by a driver itself raise none, so a periodic check is still
//! needed.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::task::Poll;

use netlink_packet_route::tc::TcHeader;
use netlink_sys::protocols::{NETLINK_GENERIC, NETLINK_KOBJECT_UEVENT, NETLINK_ROUTE};
use netlink_sys::{AsyncSocket, TokioSocket};
use nix::sys::socket::{setsockopt, sockopt};

use super::attribute::Attributes;
use super::ethtool::Raw;
use super::{Link, live};
use crate::raw_netlink::{DATAGRAM, messages};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    /// `veth`, `bond`, `vlan` and so on. None for hardware and loopback.
    pub kind: Option<String>,
}

impl From<Link> for Interface {
    fn from(link: Link) -> Self {
        Self { index: link.index, name: link.name, kind: link.kind }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It came, went, was renamed, raised or reset, or had a setting or a qdisc changed.
    Interface(Interface),
    /// A CPU, a module or a device came or went, or notifications were lost.
    Anything,
}

#[derive(Clone, Copy)]
enum Source {
    Route,
    Ethtool,
    Uevent,
}

pub struct Watcher {
    sockets: Vec<(Source, TokioSocket)>,
    /// Only a link's own notifications give its kind.
    known: HashMap<u32, Interface>,
    pending: VecDeque<Event>,
    datagram: Vec<u8>,
}

fn subscribe(protocol: isize, groups: &[u32]) -> io::Result<TokioSocket> {
    // The kernel's memory, and used only while messages wait.
    const BACKLOG: usize = 4 << 20;
    let mut socket = TokioSocket::new(protocol)?;
    let plain = socket.socket_mut();
    plain.bind_auto()?;
    setsockopt(&plain.as_fd(), sockopt::RcvBufForce, &BACKLOG)
        .or_else(|_| setsockopt(&plain.as_fd(), sockopt::RcvBuf, &BACKLOG))?;
    groups.iter().try_for_each(|group| plain.add_membership(*group))?;
    Ok(socket)
}

/// None on a kernel without ethtool's netlink family.
async fn ethtool_group() -> Option<u32> {
    let (connection, handle, _) = genetlink::new_connection().ok()?;
    let family = tokio::select! {
        family = handle.resolve_family::<Raw>() => family.ok()?,
        () = connection => return None,
    };
    family.multicast_groups.get("monitor").copied()
}

impl Watcher {
    pub async fn new() -> io::Result<Self> {
        const KERNEL_UEVENTS: u32 = 1;
        let mut sockets = vec![
            (Source::Route, subscribe(NETLINK_ROUTE, &[libc::RTNLGRP_LINK, libc::RTNLGRP_TC])?),
            (Source::Uevent, subscribe(NETLINK_KOBJECT_UEVENT, &[KERNEL_UEVENTS])?),
        ];
        if let Some(group) = ethtool_group().await {
            sockets.push((Source::Ethtool, subscribe(NETLINK_GENERIC, &[group])?));
        }
        Ok(Self {
            sockets,
            known: HashMap::new(),
            pending: VecDeque::new(),
            datagram: Vec::with_capacity(DATAGRAM),
        })
    }

    /// Waits for the next event. Dropping the future loses none.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.pending.pop_front() {
                return event;
            }
            let (source, received) = poll_fn(|context| {
                // In turn, so that a flood on one socket starves no other.
                for _ in 0..self.sockets.len() {
                    self.sockets.rotate_left(1);
                    self.datagram.clear();
                    let (source, socket) = &self.sockets[0];
                    if let Poll::Ready(received) = socket.poll_recv(context, &mut self.datagram) {
                        return Poll::Ready((*source, received));
                    }
                }
                Poll::Pending
            })
            .await;
            if received.is_err() {
                self.known.clear();
                return Event::Anything;
            }
            let datagram = std::mem::take(&mut self.datagram);
            self.digest(source, &datagram);
            self.datagram = datagram;
        }
    }

    fn digest(&mut self, source: Source, datagram: &[u8]) {
        if let Source::Uevent = source {
            return self.pending.extend(uevent(datagram));
        }
        for message in messages(datagram) {
            let interface = match (source, message.kind) {
                (Source::Ethtool, _) => {
                    // After the generic header: a nest, whose first attribute is the link's index.
                    Attributes::after(4, message.payload)
                        .nest(1)
                        .number(1)
                        .and_then(|index| self.look_up(index))
                }
                (_, libc::RTM_NEWQDISC | libc::RTM_DELQDISC) => TcHeader::parse(message.payload)
                    .ok()
                    .and_then(|header| self.look_up(header.index as u32)),
                (_, libc::RTM_NEWLINK | libc::RTM_DELLINK) => {
                    live::parse(message.payload).map(|(link, _)| {
                        let interface = Interface::from(link);
                        match message.kind {
                            libc::RTM_NEWLINK => {
                                self.known.insert(interface.index, interface.clone())
                            }
                            _ => self.known.remove(&interface.index),
                        };
                        interface
                    })
                }
                _ => None,
            };
            self.pending.extend(interface.map(Event::Interface));
        }
    }

    /// None for a link that has gone, which has a notification of its own.
    fn look_up(&mut self, index: u32) -> Option<Interface> {
        if let Some(known) = self.known.get(&index) {
            return Some(known.clone());
        }
        let interface = Interface::from(live::glance(index).ok()?);
        self.known.insert(index, interface.clone());
        Some(interface)
    }
}

/// A uevent is `action@path`, then `KEY=value` lines, each ended by a zero byte.
fn uevent(datagram: &[u8]) -> Option<Event> {
    let mut lines = datagram.split(|byte| *byte == 0);
    let action = lines.next()?.split(|byte| *byte == b'@').next()?;
    match (lines.find_map(|line| line.strip_prefix(b"SUBSYSTEM="))?, action) {
        (b"cpu", b"online" | b"offline" | b"add" | b"remove")
        | (b"module", b"add")
        | (b"pci" | b"virtio" | b"vmbus" | b"xen", b"bind" | b"unbind") => Some(Event::Anything),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hot_plug_uevents_count() {
        let event = |head: &str, subsystem: &str| {
            uevent(format!("{head}\0ACTION=x\0SUBSYSTEM={subsystem}\0SEQNUM=1\0").as_bytes())
        };
        assert_eq!(event("offline@/devices/system/cpu/cpu3", "cpu"), Some(Event::Anything));
        assert_eq!(event("bind@/devices/pci0000:00/0000:00:06.0", "pci"), Some(Event::Anything));
        assert_eq!(event("add@/module/nf_conntrack", "module"), Some(Event::Anything));
        assert_eq!(event("add@/devices/virtual/net/veth0/queues/rx-0", "queues"), None);
        assert_eq!(uevent(b""), None);
    }
}
