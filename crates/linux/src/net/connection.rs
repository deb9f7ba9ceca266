//! The netlink sockets, opened on first use and driven by a runtime of their own.

use std::cell::OnceCell;

use ::ethtool::EthtoolHandle;
use futures_util::StreamExt;
use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::AsyncSocket;
use nix::errno::Errno;
use nix::sys::socket::SockProtocol;
use tokio::runtime::{Builder, Runtime};

use super::{NetError, Result};
use crate::raw_netlink::{PATIENCE, RawNetlink};

#[derive(Default)]
pub(crate) struct Netlink {
    route: OnceCell<rtnetlink::Handle>,
    ethtool: OnceCell<EthtoolHandle>,
    runtime: OnceCell<Runtime>,
}

fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

/// Asks for the kernel's reason with each refusal.
fn ask_for_reasons(socket: &mut impl AsyncSocket) {
    // Kernels before 4.12 have none to give.
    drop(socket.socket_mut().set_ext_ack(true));
}

impl Netlink {
    fn runtime(&self) -> Result<&Runtime> {
        once(&self.runtime, || {
            Ok(Builder::new_current_thread()
                .enable_io()
                .enable_time()
                .max_io_events_per_tick(8)
                .build()?)
        })
    }

    pub(super) fn run<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime()?.block_on(async {
            let mut request = std::pin::pin!(request);
            match tokio::time::timeout(PATIENCE, &mut request).await {
                Ok(outcome) => outcome,
                // A slow driver held this thread all that time, and its answer is waiting.
                Err(_) => tokio::time::timeout(PATIENCE / 10, request)
                    .await
                    .map_err(|_| NetError::silence())?,
            }
        })
    }

    pub(super) fn ethtool(&self) -> Result<EthtoolHandle> {
        let open = || {
            let _inside = self.runtime()?.enter();
            let (mut connection, handle, _) = ::ethtool::new_connection()?;
            ask_for_reasons(connection.socket_mut());
            tokio::spawn(connection);
            Ok(handle)
        };
        once(&self.ethtool, open).cloned()
    }

    /// Sends an rtnetlink request, and returns its replies. A change needs `NLM_F_ACK` among its
    /// `flags`, and a listing `NLM_F_DUMP`.
    pub(crate) fn route(
        &self,
        request: RouteNetlinkMessage,
        flags: u16,
    ) -> Result<Vec<RouteNetlinkMessage>> {
        let open = || {
            let _inside = self.runtime()?.enter();
            let (mut connection, handle, _) = rtnetlink::new_connection()?;
            ask_for_reasons(connection.socket_mut());
            tokio::spawn(connection);
            Ok(handle)
        };
        let mut handle = once(&self.route, open)?.clone();
        let mut request = NetlinkMessage::from(request);
        request.header.flags = NLM_F_REQUEST | flags;
        self.run(async {
            let mut stream = handle.request(request).map_err(NetError::garbled)?;
            let mut replies = Vec::new();
            while let Some(message) = stream.next().await {
                replies.extend(reply(message)?);
            }
            Ok(replies)
        })
    }
}

/// A message's content, or the refusal that it carries.
pub(super) fn reply<T>(message: NetlinkMessage<T>) -> Result<Option<T>> {
    match message.payload {
        NetlinkPayload::InnerMessage(inner) => Ok(Some(inner)),
        NetlinkPayload::Error(error) if error.code.is_some() => {
            Err(NetError::from_ack(message.header.flags, error.raw_code(), &error.header))
        }
        NetlinkPayload::Overrun(_) => Err(Errno::ENOBUFS.into()),
        _ => Ok(None),
    }
}

/// Sends an rtnetlink query, and keeps what `keep` makes of each reply. It holds one datagram at a
/// time, where [`Netlink::route`] would hold a thousand links decoded in full.
pub(super) fn scan<T>(
    kind: u16,
    flags: u16,
    request: &[u8],
    keep: impl Fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>> {
    RawNetlink::open(SockProtocol::NetlinkRoute)?.ask(kind, flags, request, keep)
}
