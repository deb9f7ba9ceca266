//! A host as data, so that any machine can be read, diffed and tested from anywhere.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::audit::RecordedAudit;
use crate::files::{MemoryFiles, Recorder, Tree};
use crate::net::NetState;
use crate::process::RecordedProcesses;
use crate::routing::Tables;
use crate::{Host, decode_text};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    /// Put together from documentation, not recorded on a machine.
    #[serde(default)]
    pub constructed: bool,
    pub arch: String,
    #[serde(default)]
    pub net: NetState,
    #[serde(default)]
    pub processes: RecordedProcesses,
    #[serde(default)]
    pub audit: RecordedAudit,
    #[serde(default)]
    pub routing: Tables,
    pub tree: Tree,
}

impl Snapshot {
    /// Records `host`, with every file that `survey` reads.
    pub fn record(host: &Host, survey: impl FnOnce(&Host)) -> Self {
        let recorder = Rc::new(Recorder::over(Rc::clone(&host.files)));
        let watched = host.with_files(recorder.clone());
        survey(&watched);
        Self {
            version: VERSION,
            constructed: false,
            arch: host.arch.clone(),
            net: NetState::record(&*host.net),
            processes: RecordedProcesses::of(&*host.sched),
            audit: RecordedAudit::of(&*host.audit),
            routing: Tables::read(&*host.routing).unwrap_or_default(),
            tree: recorder.tree(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = decode_text(bytes);
        let newer = |version| {
            format!("it has format {version}, and this hosttune reads format {VERSION}: upgrade it")
        };
        match serde_json::from_str::<Self>(&text) {
            Ok(snapshot) if snapshot.version <= VERSION => Ok(snapshot),
            Ok(snapshot) => Err(newer(snapshot.version)),
            Err(error) => Err(match engine::newer_version(text.as_bytes(), VERSION) {
                Some(version) => newer(version),
                None => format!("not a snapshot ({error}); make one with `tunectl inspect --json`"),
            }),
        }
    }

    pub fn into_host(self) -> Host {
        let mut host = Host::detached();
        host.arch = self.arch;
        host.net = Rc::new(self.net);
        host.sched = Rc::new(RefCell::new(self.processes));
        host.audit = Rc::new(Cell::new(self.audit));
        host.routing = Rc::new(RefCell::new(self.routing));
        host.files = Rc::new(MemoryFiles(RefCell::new(self.tree)));
        host
    }
}
