//! Files to import, and their lines.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use knobs::ProfileError;

use crate::draft::Draft;
use crate::tuned;

/// Several times a dump of every kernel parameter.
const MOST_BYTES: u64 = 256 * 1024;

#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub path: PathBuf,
    text: String,
}

/// Where a setting came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    /// `file:line`.
    pub place: String,
    pub text: String,
}

/// With the links to /dev/null, which mask a file.
fn conf_files(folder: &str) -> Result<Vec<PathBuf>, ProfileError> {
    let entries = fs::read_dir(folder).map_err(|error| ProfileError::new(folder, error))?;
    let is_mask = |file: &Path| file.read_link().is_ok_and(|to| to == Path::new("/dev/null"));
    let counts = |file: &PathBuf| {
        file.extension().is_some_and(|last| last == "conf") && (file.is_file() || is_mask(file))
    };
    Ok(entries.flatten().map(|entry| entry.path()).filter(counts).collect())
}

impl Source {
    /// Folders that are named one after another count as one, as sysctl.d's do: their files go by
    /// name, and a later folder's hides an earlier one's. Those that are hidden go in `draft`.
    pub fn open_all(inputs: &[String], draft: &mut Draft) -> Result<Vec<Self>, ProfileError> {
        let is_folder = |input: &str| {
            Path::new(input).is_dir() && !Path::new(input).join(tuned::FILE).is_file()
        };
        let mut sources = Vec::new();
        for run in inputs.chunk_by(|one, next| is_folder(one) && is_folder(next)) {
            if !is_folder(&run[0]) {
                sources.push(Self::open(&run[0])?);
                continue;
            }
            let mut files = BTreeMap::new();
            for file in
                run.iter().map(|folder| conf_files(folder)).collect::<Result<Vec<_>, _>>()?.concat()
            {
                if let Some(hidden) =
                    files.insert(file.file_name().map(OsStr::to_owned), file.clone())
                {
                    let line =
                        Line { place: hidden.display().to_string(), text: "all of it".into() };
                    draft.leave_out(&line, format!("{} takes its place", file.display()));
                }
            }
            if files.is_empty() {
                return Err(ProfileError::new(run.join(", "), "the folder has no .conf file"));
            }
            sources.extend(
                files.values().map(|file| Self::read(file)).collect::<Result<Vec<_>, _>>()?,
            );
        }
        Ok(sources)
    }

    fn open(input: &str) -> Result<Self, ProfileError> {
        let path = Path::new(input);
        if input == "-" {
            return Self::from(Path::new("stdin"), Ok(io::stdin().lock()));
        }
        let profile = match path.exists() {
            true => Some(path.join(tuned::FILE)).filter(|file| file.is_file()),
            false => tuned::installed(input).next(),
        };
        Self::read(profile.as_deref().unwrap_or(path))
    }

    pub fn read(path: &Path) -> Result<Self, ProfileError> {
        Self::from(path, File::open(path))
    }

    fn from(path: &Path, input: io::Result<impl Read>) -> Result<Self, ProfileError> {
        let fail = |message: &str| ProfileError::new(path.display(), message);
        let mut bytes = Vec::new();
        (input.and_then(|input| input.take(MOST_BYTES + 1).read_to_end(&mut bytes)))
            .map_err(|error| fail(&format!("can't read it: {error}")))?;
        let text = linux::decode_text(&bytes);
        if bytes.len() as u64 > MOST_BYTES {
            Err(fail(&format!("it is over {} KiB; split it", MOST_BYTES / 1024)))
        } else if text.trim_end_matches('\0').contains('\0') {
            Err(fail("it is not text; name a tuned.conf or a sysctl file"))
        } else {
            Ok(Self { path: path.to_owned(), text: text.trim_end_matches('\0').to_owned() })
        }
    }

    /// With their indentation.
    pub fn lines(&self) -> impl Iterator<Item = Line> {
        self.text.lines().zip(1..).map(|(text, number): (_, u32)| Line {
            place: format!("{}:{number}", self.path.display()),
            // Files that were joined each keep their byte-order mark.
            text: text.trim_start_matches('\u{feff}').to_owned(),
        })
    }
}
