//! The options with which the running kernel was built, and those that cost throughput.

use std::collections::HashSet;
use std::io::Read;

use flate2::read::GzDecoder;
use linux::Host;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// For finding bugs, at a great cost.
    Debugging,
    /// Usual in distributions, and a protection.
    Hardening,
    /// Usual in distributions.
    Accounting,
}

/// Without `CONFIG_`; for a choice, what to take in its place; and what it costs.
type Row = (&'static str, Option<&'static str>, &'static str);

const DEBUGGING: &[Row] = &[
    ("KASAN", None, "checks every memory access"),
    ("KCSAN", None, "watches memory accesses for races"),
    ("KMSAN", None, "tracks every uninitialised bit"),
    ("KCOV", None, "adds a call to every basic block"),
    ("GCOV_PROFILE_ALL", None, "counts every branch"),
    ("PROVE_LOCKING", None, "validates every lock taken"),
    ("LOCK_STAT", None, "times every lock taken"),
    ("DEBUG_SPINLOCK", None, "checks every spinlock taken"),
    ("DEBUG_PREEMPT", None, "checks every use of per-CPU data"),
    ("DEBUG_KMEMLEAK", None, "tracks every allocation"),
    ("DEBUG_OBJECTS", None, "tracks timers and work items"),
    ("DEBUG_PAGEALLOC_ENABLE_DEFAULT", None, "unmaps every freed page"),
    ("SLUB_DEBUG_ON", None, "checks every slab object, packet buffers among them"),
    ("DMA_API_DEBUG", None, "tracks every DMA mapping"),
];
const HARDENING: &[Row] = &[
    ("HARDENED_USERCOPY", None, "checks the bounds of every copy to or from a socket"),
    ("INIT_ON_ALLOC_DEFAULT_ON", None, "zeroes memory as it is allocated"),
    ("INIT_ON_FREE_DEFAULT_ON", None, "zeroes memory as it is freed"),
    ("INIT_STACK_ALL_ZERO", Some("INIT_STACK_NONE"), "zeroes stack variables on every call"),
    ("INIT_STACK_ALL_PATTERN", Some("INIT_STACK_NONE"), "fills stack variables on every call"),
    ("GCC_PLUGIN_STACKLEAK", None, "erases the stack after every system call"),
    ("KSTACK_ERASE", None, "erases the stack after every system call"),
    ("RANDOMIZE_KSTACK_OFFSET_DEFAULT", None, "moves the stack in every system call"),
    ("ZERO_CALL_USED_REGS", None, "clears registers on every return"),
    ("SLAB_FREELIST_HARDENED", None, "encodes pointers on every allocation and free"),
    ("DEBUG_LIST", None, "checks every change to a list"),
    ("UBSAN", None, "checks array indices and shifts"),
];
const ACCOUNTING: &[Row] = &[
    ("CC_OPTIMIZE_FOR_SIZE", Some("CC_OPTIMIZE_FOR_PERFORMANCE"), "trades speed for size"),
    ("PREEMPT", Some("PREEMPT_NONE"), "switches tasks more often"),
    ("PREEMPT_RT", None, "makes spinlocks sleep, and runs IRQs in threads"),
    ("PREEMPT_DYNAMIC", None, "counts preemption at every lock, in any mode"),
    ("HZ_1000", Some("HZ_250"), "interrupts each busy CPU 1,000 times a second"),
    ("IRQ_TIME_ACCOUNTING", None, "reads the clock around every interrupt"),
    ("DEBUG_VM", None, "adds checks to memory management"),
    ("DEBUG_SG", None, "checks every scatter-gather list"),
    ("DEBUG_NET", None, "adds checks to the network stack"),
];

pub(crate) struct BuildOptions {
    pub file: String,
    enabled: HashSet<String>,
}

impl BuildOptions {
    pub fn read(host: &Host) -> Result<Self, String> {
        const LARGEST: u64 = 16 << 20;
        let release = host.kernel_release().unwrap_or_default();
        let files = [
            "/proc/config.gz".to_owned(),
            format!("/boot/config-{release}"),
            format!("/lib/modules/{release}/config"),
        ];
        let open = |file: &String| {
            let mut text = String::new();
            if file.ends_with(".gz") {
                let packed = host.files.bytes(file).ok()?;
                GzDecoder::new(&packed[..]).take(LARGEST).read_to_string(&mut text).ok()?;
            } else {
                text = host.files.read(file).ok()?;
            }
            let names =
                text.lines().filter_map(|line| line.strip_prefix("CONFIG_")?.strip_suffix("=y"));
            Some(Self { file: file.clone(), enabled: names.map(str::to_owned).collect() })
        };
        let nowhere = || format!("can't read the kernel's config from {}", files.join(" or "));
        files.iter().find_map(open).ok_or_else(nowhere)
    }

    pub fn has(&self, name: &str) -> bool {
        self.enabled.contains(name)
    }

    pub fn costly(&self, kind: Kind) -> impl Iterator<Item = &'static Row> {
        let rows = match kind {
            Kind::Debugging => DEBUGGING,
            Kind::Hardening => HARDENING,
            Kind::Accounting => ACCOUNTING,
        };
        rows.iter().filter(|(name, ..)| self.has(name))
    }
}

/// Lines for the kernel's `scripts/kconfig/merge_config.sh` that turn the costly options off.
pub fn config_fragment(host: &Host) -> Result<String, String> {
    let options = BuildOptions::read(host)?;
    let mut text =
        format!("# Options in {} that cost throughput.\n", linux::printable(&options.file));
    for kind in [Kind::Debugging, Kind::Accounting, Kind::Hardening] {
        for (name, instead, cost) in options.costly(kind) {
            let risk = if kind == Kind::Hardening { " Without it, security is lower." } else { "" };
            text += &format!("\n# It {cost}.{risk}\n# CONFIG_{name} is not set\n");
            text.extend(instead.map(|other| format!("CONFIG_{other}=y\n")));
        }
    }
    Ok(text)
}
