//! A boot entry that is used once. The boot after it, or a reset, brings back the usual entry.

use engine::Obstacle;
use linux::Host;

use super::change::{self, Batch};
use super::document::{self, Document};
use super::loader::{self, Kind, Loader};
use super::rule::{self, Rule};
use super::{edit, policy, words};

pub(super) const ID: &str = "hosttune-once";
const BEGIN: &str = "\n### BEGIN hosttune-once ###\n";
const END: &str = "### END hosttune-once ###\n";

/// One boot with other arguments, or another kernel. The usual entries stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OneTimeBoot {
    /// As `cmdline.set`, laid over the kernel's usual entry.
    pub set: Vec<String>,
    /// As `cmdline.remove`.
    pub remove: Vec<String>,
    /// An installed kernel's release, or the path of its image. None is the running one.
    pub kernel: Option<String>,
}

impl OneTimeBoot {
    /// Refuses what [`arm`](Self::arm) would refuse, and changes nothing.
    pub fn check(&self, host: &Host) -> Result<(), Obstacle> {
        self.files(host, &Loader::find(host)?).map(drop)
    }

    /// Makes the next boot this one. It does not reboot.
    pub fn arm(&self, host: &Host) -> Result<(), Obstacle> {
        let loader = Loader::find(host)?;
        let mut batch = Batch::new(host);
        let mut files = self.files(host, &loader)?.into_iter();
        let written = files.try_for_each(|(path, bytes)| batch.put(&path, Some(bytes)));
        let chosen = || match loader.kind {
            Kind::SystemdBoot => choose_once(host, &format!("{ID}.conf")),
            _ => Ok(()),
        };
        written.and_then(|()| chosen()).inspect_err(|_| batch.undo())
    }

    /// Takes the entry away, used or not. With none, it does nothing.
    pub fn disarm(host: &Host) -> Result<(), Obstacle> {
        let loader = match Loader::find(host) {
            Err(Obstacle::Unsupported(_)) => return Ok(()),
            loader => loader?,
        };
        if loader.kind == Kind::SystemdBoot {
            for folder in loader.documents.iter().map(folder_of) {
                let names = host.files.list(folder).unwrap_or_default();
                for name in names.iter().filter(|name| name.starts_with(ID)) {
                    choose_once(host, "")?;
                    crate::file::put(host, &format!("{folder}/{name}"), None)?;
                }
            }
        }
        for folder in loader.grub_configs().map(folder_of) {
            if let Some(file) = Document::open(host, &format!("{folder}/grubenv"))?
                && let Some(place) = file.variable("next_entry")
                && file.text[place.clone()] == *ID
            {
                let line = place.start - "next_entry=".len()..place.end + 1;
                crate::file::put(host, &file.path, Some(&file.with(vec![(line, String::new())])?))?;
            }
            let path = format!("{folder}/custom.cfg");
            if let Some(file) =
                Document::open(host, &path)?.filter(|file| file.text.contains(BEGIN))
            {
                let rest = document::encode(&without_entry(&file.text));
                crate::file::put(host, &path, Some(&rest[..]).filter(|rest| !rest.is_empty()))?;
            }
        }
        Ok(())
    }

    pub fn lowers_security(&self) -> bool {
        self.rules().iter().any(policy::lowers_security)
    }

    /// Whether the present boot has these words and this kernel.
    pub fn is_running(&self, host: &Host) -> Result<bool, Obstacle> {
        let line = loader::running(host).unwrap_or_default();
        let has_words = self.rules().iter().all(|rule| rule.holds_in(&[&line]));
        Ok(has_words && self.release(host)? == running_release(host)?)
    }

    fn rules(&self) -> Vec<Rule> {
        rule::compile(&self.set, &self.remove)
    }

    fn release(&self, host: &Host) -> Result<String, Obstacle> {
        let Some(kernel) = &self.kernel else { return running_release(host) };
        let name = kernel.rsplit('/').next().unwrap_or(kernel);
        Ok(name.strip_prefix("vmlinuz-").unwrap_or(name).to_owned())
    }

    fn edited(&self, usual: &str) -> Result<String, Obstacle> {
        let mut line = [usual.to_owned()];
        edit::apply(&self.rules(), &mut line, 0);
        let [mut line] = line;
        // So that a kernel that panics comes back by itself, on the usual entry.
        if rule::in_scope("panic", &[&line]).is_empty() {
            words::insert(&mut line, usize::MAX, "panic=10");
        }
        change::check(usual, &line).map(|()| line)
    }

    /// The files to write, in order.
    fn files(&self, host: &Host, loader: &Loader) -> Result<Vec<(String, Vec<u8>)>, Obstacle> {
        self.rules().iter().try_for_each(|rule| super::check_rule(host, rule))?;
        let release = self.release(host)?;
        let missing = || Obstacle::Refused(format!("no boot entry has the kernel {release:?}"));
        let is_wanted = |image: &str| {
            image.ends_with(&format!("/vmlinuz-{release}"))
                || image.contains(&format!("/{release}/"))
        };
        let mut entries = loader.documents.iter().filter(|file| file.path.ends_with(".conf"));
        let entry = entries.find(|entry| entry.values("linux").any(is_wanted));
        if loader.kind == Kind::SystemdBoot {
            return self.systemd_boot_entry(entry.ok_or_else(missing)?).map(|file| vec![file]);
        }

        let mut files = Vec::new();
        for config in loader.grub_configs() {
            let commands = match entry {
                Some(entry) => self.commands_of_entry(loader, entry)?,
                None => self.commands_of_menu(config, is_wanted)?.ok_or_else(missing)?,
            };
            files.extend(grub_files(host, config, &commands)?);
        }
        if files.is_empty() { Err(missing()) } else { Ok(files) }
    }

    /// The count in its name says that no tries are left, so it never becomes the default.
    fn systemd_boot_entry(&self, usual: &Document) -> Result<(String, Vec<u8>), Obstacle> {
        let mut text = "title hosttune: one boot\n".to_owned();
        for keyword in ["linux", "initrd", "devicetree", "architecture"] {
            text.extend(usual.values(keyword).map(|value| format!("{keyword} {value}\n")));
        }
        let options = self.edited(&usual.values("options").collect::<Vec<_>>().join(" "))?;
        let path = format!("{}/{ID}+0-1.conf", folder_of(usual));
        Ok((path, document::encode(&format!("{text}options {options}\n"))))
    }

    /// GRUB's commands for an entry that is a file of its own.
    fn commands_of_entry(&self, loader: &Loader, entry: &Document) -> Result<String, Obstacle> {
        let all = |keyword| entry.values(keyword).collect::<Vec<_>>().join(" ");
        let shared = loader.lines().find(|(_, line)| line.name.starts_with("kernelopts"));
        let shared = shared.map(|(file, line)| file.parts(line).concat()).unwrap_or_default();
        let options = self.edited(&all("options").replace("$kernelopts", &shared))?;
        // In an entry file these are text, and in a script they would be commands.
        if options.contains([';', '&', '|', '<', '>', '\'', '\\', '#', '{', '}']) {
            let why = format!("{} has an argument that a GRUB script can't hold", entry.path);
            return Err(Obstacle::Unsupported(why));
        }
        let initrd = all("initrd");
        let initrd = if initrd.is_empty() { initrd } else { format!("\tinitrd {initrd}\n") };
        Ok(format!("\tlinux {} {options}\n{initrd}", all("linux")))
    }

    /// The body of the kernel's first `menuentry`, with our words.
    fn commands_of_menu(
        &self,
        config: &Document,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<String>, Obstacle> {
        let mut lines = config.lines.iter();
        let Some(line) = lines.find(|line| line.name.split(' ').next().is_some_and(&is_wanted))
        else {
            return Ok(None);
        };
        let at = line.parts[0].start;
        let ends = |keyword| {
            config
                .statements()
                .filter(move |(first, _)| *first == keyword)
                .map(|(_, rest)| rest.end)
        };
        let start = ends("menuentry").filter(|&end| end < at).last();
        let Some((start, end)) = start.zip(ends("}").find(|&end| end > at)) else {
            return Ok(None);
        };
        let mut body = config.text[start..end - 1].to_owned();
        // Ubuntu's entries hold two lines: with an initrd and without.
        for place in config.lines.iter().rev().map(|line| &line.parts[0]) {
            if (start..end).contains(&place.start) {
                let edited = self.edited(&config.text[place.clone()])?;
                body.replace_range(place.start - start..place.end - start, &edited);
            }
        }
        Ok(Some(format!("\t{}\n", body.trim())))
    }
}

/// Our entry in custom.cfg, which comes last in the menu and outlives `update-grub`; then grubenv.
fn grub_files(
    host: &Host,
    config: &Document,
    commands: &str,
) -> Result<[(String, Vec<u8>); 2], Obstacle> {
    let folder = folder_of(config);
    let environment = Document::open(host, &format!("{folder}/grubenv"))?;
    let capable = config.text.contains("custom.cfg") && config.text.contains("save_env next_entry");
    let Some(environment) = environment.filter(|file| capable && file.text.ends_with('#')) else {
        return Err(Obstacle::Unsupported(format!(
            "a one-time boot needs a grubenv, and a {} that reads custom.cfg and next_entry",
            config.path
        )));
    };
    check_grub_can_write(host, folder)?;

    let path = format!("{folder}/custom.cfg");
    let theirs =
        Document::open(host, &path)?.map(|file| without_entry(&file.text)).unwrap_or_default();
    let custom =
        format!("{theirs}{BEGIN}menuentry 'hosttune: one boot' --id {ID} {{\n{commands}}}\n{END}");
    let end = environment.text.trim_end_matches('#').len();
    let choice = match environment.variable("next_entry") {
        Some(place) => (place, ID.to_owned()),
        None => (end..end, format!("next_entry={ID}\n")),
    };
    Ok([
        (path, document::encode(&custom)),
        (environment.path.clone(), environment.with(vec![choice])?),
    ])
}

/// GRUB clears the choice as it boots. Where it can't, "once" would be for ever.
fn check_grub_can_write(host: &Host, folder: &str) -> Result<(), Obstacle> {
    let mounts = host.files.read("/proc/mounts").unwrap_or_default();
    let holding = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [device, point, kind, ..] if std::path::Path::new(folder).starts_with(point) => {
            Some((point.len(), device, kind))
        }
        _ => None,
    });
    match holding.max_by_key(|(depth, ..)| *depth) {
        Some((_, device, kind))
            if matches!(kind, "btrfs" | "zfs")
                || ["/dev/mapper/", "/dev/dm-", "/dev/md"]
                    .iter()
                    .any(|stacked| device.starts_with(stacked)) =>
        {
            Err(Obstacle::Unsupported(format!(
                "GRUB can't write to {folder} ({kind} on {device}), so it would boot the entry every time"
            )))
        }
        _ => Ok(()),
    }
}

fn without_entry(custom: &str) -> String {
    let Some((before, rest)) = custom.split_once(BEGIN) else { return custom.to_owned() };
    before.to_owned() + rest.split_once(END).map_or("", |(_, after)| after)
}

fn folder_of(file: &Document) -> &str {
    file.path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn choose_once(host: &Host, entry: &str) -> Result<(), Obstacle> {
    let outcome = host.tools.run(&["bootctl", "set-oneshot", entry], b"");
    outcome.map(drop).map_err(|error| Obstacle::Refused(error.to_string()))
}

fn running_release(host: &Host) -> Result<String, Obstacle> {
    host.kernel_release().map_err(|error| Obstacle::reading("kernel release", &error))
}
