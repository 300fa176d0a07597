//! Writing the files, and comparing them with those of an earlier run.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{ErrorKind, Read},
    path::Path,
};

use serde_json::Value;

use super::{Format, Manifests, STREAM, cannot, crds, helm, objects::FOLDERS, yaml};
use crate::error::{Error, Result};

const LARGEST_FILE: u64 = 32 << 20;

/// What a file says, whatever its encoding, line ends, comments, quotes and order of keys.
#[derive(PartialEq)]
struct Meaning {
    documents: Vec<Value>,
    actions: Vec<String>,
}

impl Manifests {
    /// Writes the files into a folder, and removes those that an earlier run wrote and this one does not.
    /// Changes that break a CRD are logged.
    ///
    /// Fails with `Config`, before it changes anything, if that would replace a file which it did not generate.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let found = self.found_in(folder)?;
        if let Some((name, _)) = found.iter().find(|(_, text)| !self.is_own(text) && !text.trim().is_empty())
        {
            let cause = format!("it lacks the line {:?}; remove it first", self.header);
            return Err(cannot("replace", &folder.join(name), cause));
        }
        for change in self.breaking(&found) {
            tracing::warn!("breaking change: {change}");
        }
        for (name, text) in &self.files {
            let path = folder.join(name);
            let written =
                fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text));
            written.map_err(|error| cannot("write", &path, error))?;
        }
        for path in found.keys().filter(|name| !self.files.contains_key(*name)).map(|name| folder.join(name))
        {
            fs::remove_file(&path).map_err(|error| cannot("remove", &path, error))?;
        }
        Ok(())
    }

    /// Compares a folder with what [`write`](Self::write) would leave there. For the format `yaml`, the
    /// path may also be that of the file itself.
    ///
    /// Fails with `Config` if they differ in meaning. The message lists each file that is stale, missing or
    /// left over, and each change of a CRD that would harm stored objects or clients.
    pub fn check(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let is_stream = self.format == Format::Yaml && path.is_file();
        let found = match is_stream {
            true => read(path)?.map(|text| (STREAM.to_owned(), text)).into_iter().collect(),
            false => self.found_in(path)?,
        };
        let mut problems = Vec::new();
        for (name, text) in &self.files {
            let wanted = meaning(name, text).map_err(|error| cannot("read back", Path::new(name), error))?;
            let problem = match found.get(name).map(|text| meaning(name, text)) {
                None => "is missing".to_owned(),
                Some(Err(error)) => format!("is not valid YAML: {error}"),
                Some(Ok(actual)) if actual == wanted => continue,
                Some(Ok(actual)) => format!("is stale{}", first_difference(&actual, &wanted)),
            };
            problems.push(format!("{} {problem}", if is_stream { "the file" } else { name }));
        }
        let left_over = found.keys().filter(|name| !self.files.contains_key(*name));
        problems.extend(left_over.map(|name| format!("{name} is no longer generated")));
        if problems.is_empty() {
            return Ok(());
        }
        problems.extend(self.breaking(&found).iter().map(|change| format!("breaking change: {change}")));
        let (path, problems) = (path.display(), problems.join("\n  "));
        Err(Error::config(format!(
            "{path} is out of date; generate it again with the same flags\n  {problems}"
        )))
    }

    fn is_own(&self, text: &str) -> bool {
        // A licence may have been put above it.
        text.lines().any(|line| line.trim() == self.header)
    }

    fn breaking(&self, found: &BTreeMap<String, String>) -> Vec<String> {
        let readable = found.iter().filter_map(|(name, text)| meaning(name, text).ok());
        crds::breaking(&readable.flat_map(|file| file.documents).collect::<Vec<_>>(), &self.objects)
    }

    /// The files that are in the way of this run's, and the others that an earlier run has generated.
    fn found_in(&self, folder: &Path) -> Result<BTreeMap<String, String>> {
        let mut found = BTreeMap::new();
        for name in self.files.keys() {
            found.extend(read(&folder.join(name))?.map(|text| (name.clone(), text)));
        }
        let prefix = match self.format {
            Format::Yaml => return Ok(found),
            Format::Kustomize => "",
            Format::Helm => "templates/",
        };
        for inner in FOLDERS.map(|name| format!("{prefix}{name}")) {
            for entry in fs::read_dir(folder.join(&inner)).into_iter().flatten().flatten() {
                let name = format!("{inner}/{}", entry.file_name().to_string_lossy());
                if name.ends_with(".yaml")
                    && !found.contains_key(&name)
                    && let Ok(Some(text)) = read(&entry.path())
                    && self.is_own(&text)
                {
                    found.insert(name, text);
                }
            }
        }
        Ok(found)
    }
}

/// `None` if there is no such file.
fn read(path: &Path) -> Result<Option<String>> {
    let mut text = String::new();
    let read = fs::metadata(path).and_then(|file| {
        if !file.is_file() || file.len() > LARGEST_FILE {
            return Err(std::io::Error::other("it is not a file of at most 32 MiB"));
        }
        encoding_rs_io::DecodeReaderBytes::new(File::open(path)?).read_to_string(&mut text)
    });
    match read {
        Ok(_) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(cannot("read", path, error)),
    }
}

fn meaning(name: &str, text: &str) -> Result<Meaning, String> {
    let is_template = name.starts_with("templates/");
    let (text, actions) =
        if is_template { helm::without_actions(text) } else { (text.to_owned(), Vec::new()) };
    Ok(Meaning { documents: yaml::read(&text)?, actions })
}

/// Such as `, first at the Deployment's .spec.replicas`.
fn first_difference(actual: &Meaning, wanted: &Meaning) -> String {
    fn path(a: &Value, b: &Value) -> String {
        match (a, b) {
            (Value::Object(left), Value::Object(right)) => {
                let key = right.keys().chain(left.keys()).find(|key| left.get(*key) != right.get(*key));
                key.map(|key| format!(".{key}{}", path(&a[key], &b[key]))).unwrap_or_default()
            }
            (Value::Array(left), Value::Array(right)) => {
                let index = (0..left.len().max(right.len())).find(|&i| left.get(i) != right.get(i));
                index.map(|i| format!("[{i}]{}", path(&a[i], &b[i]))).unwrap_or_default()
            }
            _ => String::new(),
        }
    }
    let Some((a, b)) = actual.documents.iter().zip(&wanted.documents).find(|(a, b)| a != b) else {
        return String::new();
    };
    let object = b["kind"].as_str().map(|kind| format!("the {kind}'s ")).unwrap_or_default();
    format!(", first at {object}{}", path(a, b))
}
