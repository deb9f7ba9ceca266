//! Moves the boot files from one set of rules to another.
//!
//! The record says "unfinished" first, and then each file is replaced whole. So the host can boot
//! at every moment, and a later run can finish or undo the change from wherever it stopped.

use engine::Obstacle;
use indexmap::IndexMap;
use linux::Host;

use super::document::{Document, Line, Role};
use super::edit::{self, Edit};
use super::loader::{Kind, Loader, TEMPLATE};
use super::record::{self, Record};
use super::rule::Rule;
use super::{dropin, words};

const KERNEL_LIMIT: usize = 2047;
/// For what the loader adds: the paths of the kernel and its initrds.
const LOADER_SHARE: usize = 200;

/// A change that is worked out and checked, but not yet made.
pub(super) struct Plan<'a> {
    loader: &'a Loader,
    old: &'a Record,
    new: Record,
    /// Each document's new bytes; None to have it absent.
    contents: Vec<Option<Vec<u8>>>,
    /// Edits that can be undone whichever of the two states a file is in.
    either: IndexMap<String, Edit>,
}

impl<'a> Plan<'a> {
    pub fn new(loader: &'a Loader, old: &'a Record, rules: Vec<Rule>) -> Result<Self, Obstacle> {
        let new = Record { rules, made_template: old.made_template, ..Record::default() };
        let mut plan = Self { loader, old, new, contents: Vec::new(), either: IndexMap::new() };
        for file in &loader.documents {
            let contents = plan.rewrite(file)?;
            plan.contents.push(contents);
        }
        Ok(plan)
    }

    fn rewrite(&mut self, file: &Document) -> Result<Option<Vec<u8>>, Obstacle> {
        let mut pieces = Vec::new();
        let mut as_we_found_it = true;
        for line in &file.lines {
            let now = file.parts(line);
            let names: Vec<_> = (0..now.len()).map(|part| part_name(file, line, part)).collect();
            let earlier: Vec<_> =
                (0..now.len()).map(|part| self.earlier(&names[part], line, part)).collect();
            let mut parts: Vec<_> =
                earlier.iter().zip(&now).map(|(edit, part)| edit.undo(part)).collect();
            as_we_found_it &= earlier.iter().zip(&parts).all(|(edit, part)| edit.before == *part);
            let edits = edit::apply(&self.new.rules, &mut parts, line.home);
            check(&now.join(" "), &parts.join(" "))?;
            for ((name, edit), earlier) in names.into_iter().zip(edits).zip(earlier) {
                self.either.insert(name.clone(), edit.or(&earlier));
                self.new.edits.insert(name, edit);
            }
            pieces.extend(line.parts.iter().cloned().zip(parts));
        }
        if file.path == TEMPLATE {
            let absent = file.on_disk.is_none();
            if self.new.rules.is_empty() && (absent || self.old.made_template && as_we_found_it) {
                return Ok(None);
            }
            self.new.made_template |= absent;
        }
        file.with(pieces).map(Some)
    }

    /// What we did to a part. One that we have never seen, as a new kernel's, was copied from one
    /// that we edited, and so has the same words of ours.
    fn earlier(&self, name: &str, line: &Line, part: usize) -> Edit {
        if let Some(edit) = self.old.edits.get(name) {
            return edit.clone();
        }
        let kin = self.old.edits.iter().filter(|(other, _)| other.starts_with(class(line)));
        let model = kin
            .map(|(_, edit)| edit)
            .find(|edit| !edit.added.is_empty() || !edit.removed.is_empty());
        let mut edit = model.cloned().unwrap_or_default();
        if part != line.home {
            edit.removed.clear();
        }
        edit
    }

    /// Makes the change, or leaves every file as it was.
    pub fn carry_out(self, host: &Host, scopes: Vec<String>) -> Result<(), Obstacle> {
        let mut batch = Batch::new(host);
        self.write(&mut batch, scopes).inspect_err(|_| batch.undo())
    }

    fn write(mut self, batch: &mut Batch<'_>, mut scopes: Vec<String>) -> Result<(), Obstacle> {
        let host = batch.host;
        scopes.extend(
            self.old
                .unfinished
                .iter()
                .filter(|old| !scopes.contains(old))
                .cloned()
                .collect::<Vec<_>>(),
        );
        let begun = Record { unfinished: scopes, edits: self.either, ..self.new.clone() };
        batch.put(record::PATH, begun.to_bytes())?;

        if self.loader.kind == Kind::GrubDropIn {
            for (path, text) in dropin::files(host, &self.new.rules) {
                batch.put(&path, text)?;
            }
            if let Some(config) = dropin::generate(host, self.loader, &self.new.rules)? {
                self.contents = vec![Some(config)];
            }
        }
        for (file, contents) in self.loader.documents.iter().zip(self.contents) {
            let now = crate::file::read(host, &file.path)?;
            if now != file.on_disk && now != contents {
                return Err(Obstacle::Refused(format!(
                    "another program changed {} meanwhile; try again when it has finished",
                    file.path
                )));
            }
            batch.put(&file.path, contents)?;
        }
        batch.put(record::PATH, self.new.to_bytes())
    }
}

fn class(line: &Line) -> &'static str {
    if line.role == Role::Variables { "variable" } else { "line" }
}

fn part_name(file: &Document, line: &Line, part: usize) -> String {
    format!("{} {} {} {part}", class(line), file.path, line.name)
}

pub(super) fn check(old: &str, new: &str) -> Result<(), Obstacle> {
    if words::root(old) != words::root(new) {
        return Err(Obstacle::Refused(
            "the edit would change root=, so it was not made".to_owned(),
        ));
    }
    check_length(old, new)
}

/// A line that is too long already may still shrink.
pub(super) fn check_length(old: &str, new: &str) -> Result<(), Obstacle> {
    let length = new.chars().count();
    if length + LOADER_SHARE <= KERNEL_LIMIT || length <= old.chars().count() {
        return Ok(());
    }
    Err(Obstacle::Refused(format!(
        "the command line would have {length} bytes, and the boot loader adds up to \
         {LOADER_SHARE}; the kernel takes {KERNEL_LIMIT}, so set fewer words"
    )))
}

/// Writes of whole files, which can be taken back.
pub(super) struct Batch<'a> {
    host: &'a Host,
    written: Vec<(String, Option<Vec<u8>>)>,
}

impl<'a> Batch<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self { host, written: Vec::new() }
    }

    pub fn put(&mut self, path: &str, contents: Option<Vec<u8>>) -> Result<(), Obstacle> {
        let old = crate::file::read(self.host, path)?;
        self.written.push((path.to_owned(), old));
        crate::file::put(self.host, path, contents.as_deref())
    }

    /// Stops at a failure, so that the record, which was written first, still says "unfinished".
    pub fn undo(&mut self) {
        while let Some((path, old)) = self.written.pop()
            && crate::file::put(self.host, &path, old.as_deref()).is_ok()
        {}
    }
}
