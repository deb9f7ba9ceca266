//! systemd's `.link` files, which udev applies again whenever a NIC is added or renamed.

use std::rc::Rc;

use engine::{Slot, Value};
use linux::Host;
use linux::net::Link;
use wildmatch::WildMatch;

/// Those of the operator, the one that wins first.
const FOLDERS: [&str; 2] = ["/etc/systemd/network", "/run/systemd/network"];

/// The file, if any, by which udev sets a slot's `directive` to something other than `aim`.
pub(super) fn sets(host: &Host, slot: &Slot, directive: &str, aim: &Value) -> Option<String> {
    let link = super::link(host, &slot.target).ok()?;
    let assigned = |(file, text): &(String, String)| {
        let (_, value) = section(text, "[Link]").filter(|(name, _)| *name == directive).last()?;
        Some((value.to_lowercase(), file.clone()))
    };
    let (value, file) = files_of(host, &link).iter().find_map(assigned)?;
    let agrees = match aim.as_bool() {
        Some(on) => on == ["1", "yes", "y", "true", "t", "on"].contains(&&*value),
        None => value.trim_end_matches("us").parse::<u64>().ok() == aim.as_u64(),
    };
    (!agrees && !value.is_empty()).then(|| linux::printable(&file))
}

/// Each with its text, the one that wins first.
fn files_of(host: &Host, link: &Link) -> Rc<Vec<(String, String)>> {
    host.memo(&format!("link files {}", link.index), || {
        let files = applied(host, link).into_iter().rev().chain(upcoming(host, link));
        files.filter_map(|file| host.files.read(&file).ok().map(|text| (file, text))).collect()
    })
}

/// The file that udev last chose for a link, and then its drop-ins.
fn applied(host: &Host, link: &Link) -> Vec<String> {
    let noted = host.files.read(&format!("/run/udev/data/n{}", link.index)).unwrap_or_default();
    let files = |property: &str| {
        let list = noted.lines().find_map(|line| line.strip_prefix(property));
        list.into_iter().flat_map(|list| list.split(':')).map(str::to_owned).collect::<Vec<_>>()
    };
    [files("E:ID_NET_LINK_FILE="), files("E:ID_NET_LINK_FILE_DROPINS=")].concat()
}

/// The file that udev would choose now. One with a condition that we can't judge is passed over.
fn upcoming(host: &Host, link: &Link) -> Option<String> {
    let holds = |(condition, globs): (&str, &str)| {
        let fact: &str = match condition {
            "OriginalName" => &link.name,
            "Driver" => &link.driver,
            "MACAddress" => &link.mac,
            "PermanentMACAddress" => &link.permanent_mac,
            "Type" => "ether",
            _ => return false,
        };
        globs.split_whitespace().any(|glob| WildMatch::new_case_insensitive(glob).matches(fact))
    };
    let mut files = Vec::new();
    for folder in FOLDERS {
        let names = host.files.list(folder).unwrap_or_default().into_iter();
        files.extend(names.filter(|name| name.ends_with(".link")).map(|name| (name, folder)));
    }
    files.sort();
    files.into_iter().map(|(name, folder)| format!("{folder}/{name}")).find(|file| {
        let text = host.files.read(file).unwrap_or_default();
        section(&text, "[Match]").next().is_some() && section(&text, "[Match]").all(holds)
    })
}

/// The assignments under a heading.
fn section<'a>(text: &'a str, heading: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let mut current = "";
    text.lines().map(str::trim).filter_map(move |line| {
        if line.starts_with('[') {
            current = line;
        }
        let is_wanted = current == heading && !line.starts_with(['#', ';']);
        line.split_once('=').filter(|_| is_wanted).map(|(name, value)| (name.trim(), value.trim()))
    })
}

/// The directive for a field of one of ethtool's groups, or for a feature.
pub(super) fn directive(knob: &str, field: &str) -> Option<&'static str> {
    Some(match (knob, field) {
        ("channels", "rx") => "RxChannels",
        ("channels", "tx") => "TxChannels",
        ("channels", "other") => "OtherChannels",
        ("channels", "combined") => "CombinedChannels",
        ("rings", "rx") => "RxBufferSize",
        ("rings", "rx_mini") => "RxMiniBufferSize",
        ("rings", "rx_jumbo") => "RxJumboBufferSize",
        ("rings", "tx") => "TxBufferSize",
        ("coalesce", "adaptive_rx") => "UseAdaptiveRxCoalesce",
        ("coalesce", "adaptive_tx") => "UseAdaptiveTxCoalesce",
        ("coalesce", "rx_usecs") => "RxCoalesceSec",
        ("coalesce", "tx_usecs") => "TxCoalesceSec",
        ("coalesce", "rx_frames") => "RxMaxCoalescedFrames",
        ("coalesce", "tx_frames") => "TxMaxCoalescedFrames",
        ("pause", "autoneg") => "AutoNegotiationFlowControl",
        ("pause", "rx") => "RxFlowControl",
        ("pause", "tx") => "TxFlowControl",
        ("features", "rx-gro") => "GenericReceiveOffload",
        ("features", "rx-gro-hw") => "GenericReceiveOffloadHardware",
        ("features", "rx-lro") => "LargeReceiveOffload",
        ("features", "rx-checksum") => "ReceiveChecksumOffload",
        ("features", "rx-ntuple-filter") => "NTupleFilter",
        ("features", "tx-generic-segmentation") => "GenericSegmentationOffload",
        ("features", "tx-tcp-segmentation") => "TCPSegmentationOffload",
        ("features", "tx-tcp6-segmentation") => "TCP6SegmentationOffload",
        ("features", name) if name.starts_with("tx-checksum-") => "TransmitChecksumOffload",
        _ => return None,
    })
}
