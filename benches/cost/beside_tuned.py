"""Runs in the lab's guest: hosttune and tuned on the same settings. Exits 1 on a miss."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 6
IDLE_SECONDS = 60
SYSCTLS = [
    "net.core.somaxconn",
    "net.core.netdev_max_backlog",
    "net.ipv4.tcp_max_syn_backlog",
    "net.core.netdev_budget",
    "net.ipv4.tcp_keepalive_time",
    "net.core.optmem_max",
]
# Each switch changes every setting: the sysctls' value, and two offloads. Not coalescing, which
# tuned 2.20 leaves unset with the guest's ethtool.
PROFILES = {"a": (20000, "off"), "b": (30000, "on")}


def write_profiles() -> None:
    for name, (number, state) in PROFILES.items():
        sysctls = "[sysctl]\n" + "".join(f"{key} = {number}\n" for key in SYSCTLS)
        flag = str(state == "on").lower()
        ours = f'[nic.main]\nmatch.driver = "igb"\nfeatures = {{ gro = {flag}, gso = {flag} }}\n'
        theirs = f"[net]\ndevices = eth0,eth1\nfeatures = gro {state} gso {state}\n"
        for path, text in (
            (Path(f"/etc/hosttune/profiles/{name}.toml"), ours),
            (Path(f"/etc/tuned/{name}/tuned.conf"), theirs),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(sysctls + text)


def run(command: str) -> str:
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


def timed(command: str) -> float:
    # One emulator thread runs all CPUs, so whatever the last command stirred up must end first.
    time.sleep(1)
    began = time.perf_counter()
    run(command)
    return time.perf_counter() - began


def switch(command: str, name: str) -> float:
    seconds = timed(f"{command} {name}")
    number, state = PROFILES[name]
    assert run(f"sysctl -n {SYSCTLS[0]}") == f"{number}\n"
    features = run("ethtool -k eth1")
    assert all(
        f"generic-{kind}-offload: {state}" in features for kind in ("receive", "segmentation")
    )
    return seconds


def field(status: Path, name: str) -> int:
    lines = status.read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def activity(process: Path) -> tuple[int, float]:
    """Wake-ups and CPU seconds so far, over all threads."""
    tasks = list(process.glob("task/*"))
    wakes = sum(field(task / "status", "voluntary_ctxt_switches") for task in tasks)
    return wakes, sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def commands(unit: str, apply: str, verify: str) -> tuple[float, float]:
    run(f"systemctl start {unit}")
    switch(apply, "b")
    applies = [switch(apply, "ab"[n % 2]) for n in range(RUNS)]
    return statistics.median(applies), statistics.median(timed(verify) for _ in range(RUNS))


def idle(unit: str) -> tuple[float, float, float]:
    """Wake-ups in 10 s, CPU time in ms, and resident MiB, once the last command has died down."""
    time.sleep(3)
    daemon = Path("/proc", run(f"systemctl show -P MainPID {unit}").strip())
    wakes_before, cpu_before = activity(daemon)
    time.sleep(IDLE_SECONDS)
    wakes, cpu = activity(daemon)
    return (
        (wakes - wakes_before) * 10 / IDLE_SECONDS,
        (cpu - cpu_before) * 1000,
        # This walks the page tables. VmRSS is a counter that Linux 6.1 updates only after every 64
        # page faults of a thread, so it can be megabytes short.
        field(daemon / "smaps_rollup", "Rss") / 1024,
    )


def main() -> int:
    write_profiles()
    run("systemctl stop irqbalance")
    empty = statistics.median(timed("true") for _ in range(RUNS))
    started = time.monotonic()
    ours = commands("hosttune", "tunectl apply", "tunectl verify")
    # A minute after it has tuned, the daemon notes once that the host has survived.
    time.sleep(max(0, 75 - (time.monotonic() - started)))
    our_idle = idle("hosttune")
    # Shows that it was checking all along.
    run(f"sysctl -w {SYSCTLS[0]}=1")
    time.sleep(11)
    run("tunectl verify")
    # Stopped, or each daemon would see what the other does, and neither would be idle.
    run("systemctl stop hosttune")
    theirs = commands("tuned", "tuned-adm profile", "tuned-adm verify")
    wakes, cpu, memory = zip(our_idle, idle("tuned"), strict=True)

    print(f"an empty process takes {empty * 1000:.0f} ms, which the speed ratios leave out")
    print(f"{'':26}{'hosttune':>10}{'tuned':>10}{'ratio':>8}")
    speed = [(their - empty) / (our - empty) for our, their in zip(ours, theirs, strict=True)]
    rows = [
        ("apply, ms", ours[0] * 1000, theirs[0] * 1000, speed[0], speed[0] >= 20),
        ("verify, ms", ours[1] * 1000, theirs[1] * 1000, speed[1], speed[1] >= 20),
        ("resident memory, MiB", *memory, memory[1] / memory[0], memory[1] >= 5 * memory[0]),
        ("wake-ups in 10 s", *wakes, wakes[1] / wakes[0], wakes[0] <= 1),
        (f"CPU in {IDLE_SECONDS} s, ms", *cpu, cpu[1] / cpu[0], cpu[0] < cpu[1]),
    ]
    for name, our, their, ratio, met in rows:
        print(f"{name:26}{our:10.1f}{their:10.1f}{ratio:8.1f}  {'met' if met else 'MISSED'}")
    return 0 if all(row[-1] for row in rows) else 1


sys.exit(main())
