# shellcheck shell=bash
# Does `tunectl serve` lose anything with the daemon on its core? Asks `tunectl bench`. The daemon
# checks every second, ten times as often as by default. Run by `private`.

ip link add held0 numtxqueues 4 numrxqueues 4 up type veth peer held1
mkdir -p daemon/profiles
printf '%s\n' 'profile = "held"' 'interval = "1s"' >daemon/hosttune.toml
cat >daemon/profiles/held.toml <<'END'
sysctl.net.core.somaxconn = 8192
sysctl.net.ipv4.tcp_max_syn_backlog = 8192
tcp.congestion_control = "reno"
nic.main = { match.name = "held0", mtu = 9001, features.gro = true, qdisc = "pfifo_fast" }
process.server = { match.port = 8080, affinity = "0" }
END
tunectl serve --listen 127.0.0.1:8080 --cpus 0 >/dev/null &
export HOSTTUNE_{STATE,RUNTIME,CONFIG}_DIR=/run/daemon
taskset -c 0 hosttune 2>daemon/log &
daemon=$!
sleep 1
tunectl diff --strict

# The profile under test only sets a marker, by which each trial lets the daemon run or stops it.
export HOSTTUNE_{STATE,RUNTIME,CONFIG}_DIR=/run/bench
echo 'sysctl.net.ipv4.tcp_keepalive_probes = 8' >with-the-daemon.toml
cat >trial <<END
if grep -qx 8 /proc/sys/net/ipv4/tcp_keepalive_probes; then kill -CONT $daemon; else kill -STOP $daemon; fi
tunectl load http://127.0.0.1:8080/json --cpus 1 -c 64 --warmup 10ms -d 60ms --json |
    grep -o '"requests_per_second":[0-9.]*' | cut -d : -f 2
END
tunectl bench with-the-daemon.toml --command 'sh trial' --pairs 800 --settle 1ms --results results.json
[ "$(grep -c '"verdict": *"worse"' results.json)" = 0 ]
