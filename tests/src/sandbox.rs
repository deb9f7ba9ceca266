//! Tests of the real binaries on the real kernel, where they can reach nothing of the host's.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::lab::Output;

pub const INSIDE: &str = "HOSTTUNE_TEST_SANDBOX";
/// The launcher's exit status where namespaces are forbidden.
pub const FORBIDDEN: u8 = 77;

/// Runs the rest of the test as root of new user, mount, PID and network namespaces, in an empty
/// /tmp that holds the state (`state`, `run`, `config`), with `tunectl` and `hosttune` on PATH.
#[macro_export]
macro_rules! sandboxed {
    () => {
        if !$crate::sandbox::is_inside() {
            return $crate::sandbox::run_this_test_inside();
        }
    };
}

pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// A built binary. Cargo builds no other package's binaries for a test, so this does.
pub fn binary(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let test = std::env::current_exe().unwrap();
        let folder = test.ancestors().nth(2).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--workspace", "--bins", "--target-dir"])
            .arg(folder.parent().unwrap());
        crate::lab::systems::run_here(cargo.current_dir(crate::checkout(""))).success();
        folder.with_file_name("debug")
    });
    if is_inside() { PathBuf::from("/tmp/bin").join(name) } else { FOLDER.join(name) }
}

pub fn run_this_test_inside() {
    let thread = std::thread::current();
    let name = thread.name().expect("the harness names each test's thread");
    let mut launcher = Command::new(binary("sandbox"));
    let output = launcher
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", name, "--include-ignored"])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    if output.status.code() == Some(FORBIDDEN.into()) {
        return skip(&format!("{name} needs user namespaces: {text}"));
    }
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

/// Says that a test did not run, past the harness's capture. In CI it fails instead.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI: {why}");
    std::io::stderr().write_all(format!("SKIPPED: {}\n", why.trim()).as_bytes()).unwrap();
}

/// Runs a shell script, which must be inside the sandbox.
pub fn sh(script: &str) -> Output {
    assert!(is_inside(), "a script must not run on the host: start the test with sandboxed!()");
    Output::of(Command::new("sh").args(["-c", script]), script)
}

/// Runs `tunectl`. Outside the sandbox, only commands that change nothing are allowed.
pub fn tunectl(arguments: &[&str]) -> Output {
    let harmless = [
        "check", "show", "list", "explain", "diff", "verify", "inspect", "import", "schema",
        "demo", "--help",
    ];
    assert!(is_inside() || harmless.contains(&arguments[0]), "start the test with sandboxed!()");
    let mut command = Command::new(binary("tunectl"));
    if !is_inside() {
        command.envs(
            ["STATE", "RUNTIME", "CONFIG"]
                .map(|kind| (format!("HOSTTUNE_{kind}_DIR"), "/proc/none")),
        );
    }
    Output::of(command.args(arguments), &format!("tunectl {}", arguments.join(" ")))
}

/// Waits for something that should soon be true. The limit is generous: it is not a measurement.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
