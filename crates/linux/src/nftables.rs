//! Asks nftables for its chains, since one with no rule can still drop every packet.

use std::io;

use netlink_packet_core::{NLM_F_DUMP, NlasIterator};
use nix::sys::socket::SockProtocol;

use crate::raw_netlink::RawNetlink;

/// NFNL_SUBSYS_NFTABLES and NFT_MSG_GETCHAIN.
const GET_CHAIN: u16 = 10 << 8 | 4;
const CHAIN_NAME: u16 = 3;
const CHAIN_POLICY: u16 = 5;
const DROP: [u8; 4] = [0; 4];
/// Netfilter's own header, for every address family.
const HEADER: [u8; 4] = [0; 4];

pub trait Nftables {
    /// The chains in this network namespace whose policy is to drop. Asking loads nf_tables.
    fn dropping_chains(&self) -> io::Result<Vec<String>>;
}

pub(crate) struct NoNftables;

impl Nftables for NoNftables {
    fn dropping_chains(&self) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }
}

pub(crate) struct KernelNftables;

impl Nftables for KernelNftables {
    fn dropping_chains(&self) -> io::Result<Vec<String>> {
        let socket = RawNetlink::open(SockProtocol::NetlinkNetFilter)?;
        let keep = |reply: &[u8]| name_if_dropping(reply.get(HEADER.len()..)?);
        Ok(socket.ask(GET_CHAIN, NLM_F_DUMP, &HEADER, keep).map_err(|error| error.errno)?)
    }
}

fn name_if_dropping(attributes: &[u8]) -> Option<String> {
    let value = |kind| {
        let mut all = NlasIterator::new(attributes).map_while(Result::ok);
        all.find(|attribute| attribute.kind() == kind).map(|attribute| attribute.value().to_vec())
    };
    let name = String::from_utf8_lossy(&value(CHAIN_NAME)?).trim_end_matches('\0').to_owned();
    (value(CHAIN_POLICY)? == DROP).then_some(name)
}
