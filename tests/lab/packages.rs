//! Each way to install, upgrade and remove hosttune.

use std::path::Path;
use std::process::Command;

use hosttune_tests::checkout;
use hosttune_tests::lab::Guest;
use hosttune_tests::lab::systems::{debug_binaries, pack, run_here, static_binaries};

const PROFILE: &str = r#"
sysctl.net.core.somaxconn = 8192
cmdline.set = ["skew_tick=1"]
nic.main = { match = { name = "eth0" }, rings = { rx = 512 } }
"#;
const DAEMON: &str = "systemctl show -P MainPID hosttune";

/// Checks the notices in a folder of the guest, and gives the licence that they state for the whole.
fn licence_in(guest: &Guest, folder: &str) -> String {
    let notices = guest.sh(&format!("cat {folder}/copyright"));
    let own = std::fs::read_to_string(checkout("LICENSE")).unwrap();
    for text in [
        own.trim(),
        "COMMON DEVELOPMENT AND DISTRIBUTION LICENSE",
        "https://crates.io/crates/inferno/",
        "GNU LESSER GENERAL PUBLIC LICENSE",
        "Tokio Contributors",
    ] {
        assert!(notices.to_lowercase().contains(&text.to_lowercase()), "the notices lack {text}");
    }
    assert!(!notices.contains("proptest"), "the notices name a crate that only the tests use");
    guest.sh(&format!("zgrep -q 'Rust Standard Library' {folder}/copyright-rust.html.gz"));

    // A program's panic messages name the crates that they come from, whatever Cargo says.
    let linked = guest.sh(r"cat $(which hosttune tunectl) |
        grep -aoE 'crates\.io[^/]*/[a-z0-9_-]+-[0-9]+\.[0-9]+\.[0-9]+' | cut -d / -f 2 | sort -u");
    assert!(linked.contains("inferno-") && linked.contains("tokio-"), "{linked}");
    for (name, version) in linked.lines().map(|folder| folder.rsplit_once('-').unwrap()) {
        assert!(notices.contains(&format!("\nFor {name} {version}")), "no notice for {name}");
    }

    let licence = notices.lines().find_map(|line| line.strip_prefix("License: ")).unwrap();
    for needed in ["MIT", "CDDL-1.0", "LGPL-2.1-or-later"] {
        assert!(licence.split(" AND ").any(|term| term == needed), "{licence}");
    }
    licence.to_owned()
}

/// Installs a package, and compares its licence field, which `query` prints, with its notices.
fn assert_licensed(guest: &Guest, install: &str, query: &str, folder: &str) {
    guest.sh(&format!("{install} first"));
    assert_eq!(guest.sh(query), licence_in(guest, folder));
}

fn life_cycle(guest: &Guest, format: &str, binaries: &Path, install: &str, remove: &str) {
    let before = guest.dump();
    guest.put("p.toml", PROFILE);
    guest.put("first", pack(format, binaries, 1).1);
    guest.put("second", pack(format, binaries, 2).1);

    guest.sh(&format!("{install} first"));
    assert_eq!(guest.run("systemctl is-enabled hosttune").stdout.trim(), "disabled");
    assert_eq!(guest.sh(DAEMON), "0");
    before.assert_same(&guest.dump());
    guest.sh("cd /usr/share; ls man/man1/tunectl{,-apply}.1.gz man/man8/hosttune.8.gz
        ls man/man5/hosttune-profile.5.gz hosttune/profiles/general-base.toml zsh/*/_tunectl");
    let complete = "source /usr/share/bash-completion/completions/tunectl
        COMP_WORDS=(tunectl rol) COMP_CWORD=1; _tunectl tunectl rol tunectl; echo $COMPREPLY";
    assert_eq!(guest.sh(complete), "rollback");

    guest.sh("tunectl apply ./p.toml; systemctl enable --now hosttune");
    let (tuned, history, daemon) = (guest.dump(), guest.sh("tunectl history"), guest.sh(DAEMON));
    assert_eq!(tuned.get("ethtool -g eth0 RX"), "512");
    guest.sh(&format!("{install} second; systemctl is-active hosttune"));
    assert_ne!(guest.sh(DAEMON), daemon);
    assert_eq!(guest.sh("tunectl history"), history);
    tuned.assert_same(&guest.dump());

    // Without its rollback, a removal would strand the tuning.
    guest.sh("mount --bind -r /boot /boot");
    let refused = guest.run(remove).says("hosttune stays installed");
    assert_ne!(refused.status, 0);
    guest.sh(&format!("umount /boot; {remove}"));
    before.assert_same(&guest.dump());
    assert_eq!(guest.sh("find /usr/bin /usr/lib/systemd /etc/systemd -name '*hosttune*'"), "");
}

#[test]
fn slow_the_deb_installs_inert_upgrades_in_place_and_rolls_back_when_removed() {
    let guest = Guest::bare();
    life_cycle(&guest, "deb", &debug_binaries(), "dpkg -i", "dpkg -r hosttune");
    guest.sh("test -e /var/lib/hosttune; dpkg -P hosttune; test ! -e /var/lib/hosttune");
    assert_licensed(&guest, "dpkg -i", "dpkg-deb -f first License", "/usr/share/doc/hosttune");
}

#[test]
fn slow_the_rpm_has_the_same_life_cycle() {
    let guest = Guest::bare();
    guest.system(&[
        "unpack",
        "rpm",
        "rpm-common",
        "librpm9",
        "librpmio9",
        "liblua5.3-0",
        "libpopt0",
        "libgomp1",
    ]);
    // Debian's rpm has no record of /bin/sh, which the hooks need.
    let install = "f() { rpm -K $1; rpm -U --nodeps $1; rpm -V --nodeps hosttune; }; f";
    life_cycle(&guest, "rpm", &static_binaries("x86_64"), install, "rpm -e hosttune");
    let (install, query) = ("rpm -i --nodeps --excludedocs", "rpm -q --qf '%{LICENSE}' hosttune");
    assert_licensed(&guest, install, query, "/usr/share/licenses/hosttune");
}

#[test]
fn slow_the_tarball_installs_a_tunectl_that_loads_no_library_to_resolve_a_name() {
    let guest = Guest::bare();
    guest.put("hosttune.tar.gz", pack("tarball", &static_binaries("x86_64"), 1).1);
    guest.sh("tar -xf hosttune.tar.gz; hosttune-*/bin/tunectl install; systemctl start hosttune
        echo 'hosts: myhostname files' >/etc/nsswitch.conf; echo 127.0.0.1 web >>/etc/hosts
        systemctl start nginx");
    let traced = guest.run("strace -fe openat tunectl load http://web/ -c 1 -d 100ms --warmup 0s");
    assert!(!traced.success().says("/etc/hosts").stderr.contains("libnss"));
    licence_in(&guest, "hosttune-*/share/doc/hosttune");
}

#[test]
fn slow_install_gives_a_user_s_build_a_working_unit() {
    let guest = Guest::start();
    guest.run("tunectl install").exits(2).says("a package has installed");
    guest.sh("mkdir -p /home/u/bin; mv /usr/bin/{hosttune,tunectl} /home/u/bin
        rm /usr/lib/systemd/system/hosttune*.service
        /home/u/bin/tunectl install; rm -r /home/u");
    guest.sh("systemctl preset hosttune");
    assert_eq!(guest.run("systemctl is-enabled hosttune").stdout.trim(), "disabled");
    guest.sh("systemctl enable --now hosttune");
    assert_eq!(guest.sh(&format!("readlink /proc/$({DAEMON})/exe")), "/usr/local/bin/hosttune");
    assert_eq!(guest.json("tunectl status --json")["daemon_running"], true);
}

/// Runs a script in an empty folder of this machine, with the checkout as `$1`.
fn in_empty_folder(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script, "bash"]).arg(checkout(""));
    run_here(bash.current_dir(&folder)).success().stdout
}

#[test]
fn slow_one_command_builds_every_package_with_static_binaries() {
    let listing = in_empty_folder(
        r#"DIST=$PWD "$1/packaging/build" >/dev/null
        sha256sum --quiet -c SHA256SUMS
        rpm --dbpath "$PWD/db" -K --quiet *.rpm
        for file in hosttune*; do
            mkdir tree
            case $file in
            *.deb) dpkg-deb -x $file tree; label=$(dpkg-deb -f $file Architecture) ;;
            *.rpm) rpm2cpio $file | cpio -iD tree --make-directories
                label=$(rpm --dbpath "$PWD/db" -qp --qf '%{ARCH}' $file) ;;
            *) tar -xf $file -C tree; label=${file##*-}; label=${label%%.*} ;;
            esac
            for program in tree/*/bin/{hosttune,tunectl}; do
                [[ $(readelf -ld $program) != *@(INTERP|NEEDED)* ]]
                [[ $(readelf -S $program) != *.symtab* ]]
                echo ${file##*.} $label $(readelf -h $program | sed -n 's/ *Machine:.* //p')
            done
            rm -r tree
        done | LC_ALL=C sort -u"#,
    );
    let expected = "deb amd64 X86-64\ndeb arm64 AArch64\ngz aarch64 AArch64\ngz x86_64 X86-64\n\
                    rpm aarch64 AArch64\nrpm x86_64 X86-64\n";
    assert_eq!(listing, expected);
}

#[test]
fn slow_cargo_installs_the_last_commit_from_a_git_url() {
    // Only the dependencies are kept between runs, since Cargo would take the crates that it built
    // from an earlier commit for this one's.
    let listing = in_empty_folder(
        r#"cargo clean --quiet --workspace --manifest-path "$1/Cargo.toml" --target-dir "$1/target/install"
        cargo install --quiet --locked --debug --root . --target-dir "$1/target/install" \
            --git "file://${1%/}" --rev "$(git -C "$1" rev-parse HEAD)" hosttune tunectl
        mkdir root
        bin/tunectl install --root root
        root/usr/local/bin/hosttune --version
        root/usr/local/bin/tunectl list
        cat root/usr/local/lib/systemd/system/hosttune.service"#,
    );
    assert!(listing.contains("general-base") && listing.contains("=/usr/local/bin/hosttune"));
}
