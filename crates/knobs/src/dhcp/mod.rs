//! Stops a DHCP client whose raw socket sees every packet, once it has its lease.
//!
//! A slot's target is the link's index. Nothing here outlasts the boot, so the next one gets its
//! lease as usual.

mod client;
mod launch;

use engine::{Change, Knob, Obstacle, Slot, Value, Wish};
use indexmap::IndexSet;
use linux::Host;
use linux::net::Link;
use linux::routing::{Address, Edit};
use wildmatch::WildMatch;

use self::client::Client;
use self::launch::Note;
use crate::{Definition, Key, Profile, Shape, wait};

const CLIENT: &str = "dhcp.client";
const INTERFACES: &str = "dhcp.interfaces";

const RUNNING: &str = "running";
const STOPPED: &str = "stopped";
/// There is no client, and we stopped none.
const ABSENT: &str = "absent";
const EXPIRING: &str = "stopped, but the address expires";
const LOST: &str = "stopped, but the address is gone";

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: CLIENT,
            shape: Shape::Word(&[STOPPED]),
            about: "Stops dhclient, whose raw socket sees every packet, in each boot once it has \
                    its lease. The lease is not released, and the address is made permanent. \
                    Rollback starts it again.",
            risk: "The lease is never renewed. Use it only where the address is the host's for \
                   life, as on EC2: a server with a pool will give it to another host.",
            stock: "ip addr change ADDRESS dev NIC valid_lft forever preferred_lft forever; \
                    kill -9 PID",
            example: "dhcp.client = \"stopped\"",
            ..Key::PLAIN
        },
        Key {
            path: INTERFACES,
            shape: Shape::List(&Shape::Text),
            about: "Limits `dhcp.client` to the interfaces with these names or globs.",
            risk: "None.",
            stock: "dhclient NIC",
            example: "dhcp.interfaces = [\"eth0\"]",
            ..Key::PLAIN
        },
    ],
    survey: |host| {
        host.packet_taps();
        Note::links(host);
    },
    ..Definition::of(&Dhcp)
};

struct Dhcp;

impl Knob<Host, Profile> for Dhcp {
    fn name(&self) -> &'static str {
        "dhcp"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        if profile.get(CLIENT).is_none() {
            return Ok(Vec::new());
        }
        let globs = profile.get(INTERFACES).and_then(Value::as_array);
        let is_chosen = |name: &str| {
            let matches = |glob: &Value| WildMatch::new(glob.as_str().unwrap_or("")).matches(name);
            globs.is_none_or(|globs| globs.iter().any(matches))
        };
        let clients = Client::all(host);
        let links: IndexSet<u32> =
            clients.iter().map(|client| client.link).chain(Note::links(host)).collect();
        let wish = |link: u32| {
            let name = link_of(host, link).filter(|link| is_chosen(&link.name))?.name;
            let mut own = clients.iter().filter(|client| client.link == link);
            let check = own.try_for_each(|client| client.how_to_stop(host).map(drop));
            Some(Wish::new(CLIENT, name, Slot::new(link, ""), STOPPED).unless(check))
        };
        let mut wishes: Vec<Wish> = links.into_iter().filter_map(wish).collect();
        if wishes.is_empty() {
            // No link has index 0, so this reads as absent.
            wishes.push(Wish::new(CLIENT, "", Slot::new(0, ""), STOPPED));
        }
        Ok(wishes)
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        state(host, slot.target.parse().unwrap_or_default()).map(Value::from)
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let link = target.parse().unwrap_or_default();
        if changes[0].value == RUNNING || changes[0].value == ABSENT {
            return start(host, link);
        }
        host.refresh();
        let kept = stop(host, link);
        host.refresh();
        // Whatever went wrong, a link is never left with neither a lasting address nor a client.
        if state(host, link).is_ok_and(|state| ![LOST, EXPIRING].contains(&state)) {
            return kept;
        }
        start(host, link)?;
        kept.and(Err(Obstacle::Waiting("its address was gone, so it was started again".to_owned())))
    }

    fn holds(&self, _: &Slot, aim: &Value, current: &Value) -> bool {
        aim == current || current == ABSENT || aim == ABSENT && current == RUNNING
    }
}

fn link_of(host: &Host, index: u32) -> Option<Link> {
    host.links().ok()?.by_index(index).cloned()
}

fn leased(host: &Host, link: u32) -> Result<Vec<Address>, Obstacle> {
    let mut addresses =
        host.routing.addresses().map_err(|error| Obstacle::reading("addresses", &error))?;
    addresses.retain(|one| one.link == link && one.address.ip.is_ipv4());
    Ok(addresses)
}

fn state(host: &Host, link: u32) -> Result<&'static str, Obstacle> {
    if Client::all(host).iter().any(|client| client.link == link) {
        return Ok(RUNNING);
    }
    let Some(found) = link_of(host, link).filter(|_| Note::links(host).contains(&link)) else {
        return Ok(ABSENT);
    };
    Ok(match leased(host, link)? {
        none if none.is_empty() && found.up => LOST,
        some if some.iter().any(|one| one.expires) => EXPIRING,
        _ => STOPPED,
    })
}

/// Each step leaves the host reachable if it is the last: the note, the address, the client.
fn stop(host: &Host, link: u32) -> Result<(), Obstacle> {
    let keep_addresses = || {
        (host.routing.edit(Edit::KeepAddresses { link }))
            .map_err(|error| Obstacle::writing("the address's lifetime", &error))
    };
    let mut clients = Client::all(host);
    clients.retain(|client| client.link == link);
    if clients.is_empty() {
        return keep_addresses();
    }
    // Its script may be half way through setting the routes, or about to renew the lifetime.
    let is_idle = || !clients.iter().any(|client| client.is_running_script(host));
    if !wait::until(host, is_idle) {
        return Err(Obstacle::Waiting("dhclient's script is still running".to_owned()));
    }
    let launches = clients.iter().map(|client| client.launch(host)).collect::<Result<_, _>>()?;
    let note = Note::new(launches);
    note.save(host, link)?;
    keep_addresses()?;
    note.stop(host, &clients)?;
    wait::until(host, || is_idle() && state(host, link) != Ok(RUNNING));
    keep_addresses()
}

/// The address stays permanent until the client's next renewal gives it a lifetime again.
/// Shortening it here could let it run out first.
fn start(host: &Host, link: u32) -> Result<(), Obstacle> {
    if let Some(found) = link_of(host, link) {
        // A client would raise a link that the operator has taken down.
        if !found.up {
            return Err(Obstacle::Waiting("its link is down".to_owned()));
        }
        let unit = Note::load(host, link)?.start(host, link)?;
        if !wait::until(host, || state(host, link) == Ok(RUNNING)) {
            let reason = format!("dhclient did not come back; see `systemctl status {unit}`");
            return Err(Obstacle::Refused(reason));
        }
    }
    Note::remove(host, link)
}
