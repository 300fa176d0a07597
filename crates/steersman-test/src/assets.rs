//! Finding the control plane's programs, and installing them when they are missing.

use std::{
    collections::HashMap,
    env,
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::{
    error::{Context, Error, Result},
    process::Scratch,
};

const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd"];
const ENVTEST_VERSION: &str = "v1.34.1";
const ENVTEST_INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

/// Finds a program as envtest does, else in the cache folder. Blocks while that is being filled.
pub(crate) fn find(name: &str) -> Result<PathBuf> {
    let variable = format!("TEST_ASSET_{}", name.to_uppercase().replace('-', "_"));
    if let Some(path) = setting(&variable) {
        existing(name, path.into(), &format!("from {variable}"))
    } else if let Some(folder) = setting("KUBEBUILDER_ASSETS") {
        existing(name, Path::new(&folder).join(name), "from KUBEBUILDER_ASSETS")
    } else {
        existing(name, installed()?.join("bin").join(name), &format!("set {variable} to use your own"))
    }
}

pub(crate) fn existing(name: &str, path: PathBuf, origin: &str) -> Result<PathBuf> {
    if path.is_file() {
        std::path::absolute(&path).cannot(format_args!("resolve {}", path.display()))
    } else {
        Err(Error::MissingProgram { name: name.into(), path, origin: origin.into() })
    }
}

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn cache_folder() -> Result<PathBuf> {
    let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let base = setting("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(in_home)));
    Ok(base.ok_or_else(|| Error::Install("there is no home folder".into()))?.join("steersman"))
}

/// The installation appears by one rename, so a folder that exists is complete.
fn installed() -> Result<PathBuf> {
    let cache = cache_folder()?;
    let target = cache.join("kubernetes-1.34");
    if target.is_dir() {
        return Ok(target);
    }
    let action = format!("install the control plane in {}", cache.display());
    fs::create_dir_all(&cache).cannot(&action)?;
    let lock = File::create(cache.join("install.lock")).cannot(&action)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            progress("waiting for another installation of the control plane");
            lock.lock().cannot(&action)?;
        }
        other => other.cannot(&action)?,
    }
    if !target.is_dir() {
        progress(&format!("installing etcd and kube-apiserver in {}, once", target.display()));
        let staging = Scratch::new_in(&cache).cannot(&action)?;
        let prefix = staging.path().join("prefix");
        let path = env::var_os("PATH").unwrap_or_default();
        match env::split_paths(&path).map(|folder| folder.join("micromamba")).find(|file| file.is_file()) {
            Some(micromamba) => from_conda_forge(&micromamba, &staging, &prefix)?,
            None => from_envtest_release(&staging, &prefix)?,
        }
        fs::rename(prefix, &target).cannot(&action)?;
    }
    Ok(target)
}

fn from_conda_forge(micromamba: &Path, staging: &Scratch, prefix: &Path) -> Result<()> {
    let (root, prefix) = (staging.path().join("root"), prefix.to_string_lossy());
    let create = ["create", "--yes", "--override-channels", "--channel", "conda-forge"];
    let places = ["--root-prefix", &root.to_string_lossy(), "--prefix", &prefix];
    run(staging, micromamba, &[&create[..], &places, &CONDA_PACKAGES].concat())
}

#[derive(Deserialize)]
struct Index {
    releases: HashMap<String, HashMap<String, Archive>>,
}

#[derive(Deserialize)]
struct Archive {
    hash: String,
    #[serde(rename = "selfLink")]
    url: String,
}

fn from_envtest_release(staging: &Scratch, prefix: &Path) -> Result<()> {
    let index_url = env::var("STEERSMAN_ENVTEST_INDEX").unwrap_or_else(|_| ENVTEST_INDEX.into());
    let file = staging.path().join("download");
    let index: Index = serde_saphyr::from_slice(&download(staging, &index_url, &file)?)
        .map_err(|error| Error::Install(format!("{index_url} is not a release index: {error}")))?;

    let os = env::consts::OS.replace("macos", "darwin");
    let arch = env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let name = format!("envtest-{ENVTEST_VERSION}-{os}-{arch}.tar.gz");
    let archive = (index.releases.get(ENVTEST_VERSION).and_then(|archives| archives.get(&name)))
        .ok_or_else(|| Error::Install(format!("{index_url} does not list {name}")))?;

    let digest = ring::digest::digest(&ring::digest::SHA512, &download(staging, &archive.url, &file)?);
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    if !digest.eq_ignore_ascii_case(&archive.hash) {
        return Err(Error::Install(format!("{} does not match its SHA-512 checksum", archive.url)));
    }
    let bin = prefix.join("bin");
    fs::create_dir_all(&bin).cannot("create a folder for the programs")?;
    let unpack = ["-xzf", &file.to_string_lossy(), "--strip-components=2", "-C", &bin.to_string_lossy()];
    run(staging, Path::new("tar"), &unpack)
}

/// curl knows the user's proxies and certificates, shows progress, and adds nothing to test builds.
fn download(staging: &Scratch, url: &str, file: &Path) -> Result<Vec<u8>> {
    progress(&format!("downloading {url}"));
    let options = ["--fail", "--location", "--progress-bar", "--retry", "2"];
    let limits = ["--connect-timeout", "30", "--speed-time", "60"];
    let places = ["--output", &file.to_string_lossy(), "--url", url];
    run(staging, Path::new("curl"), &[&options[..], &limits, &places].concat())?;
    fs::read(file).cannot(format_args!("read the download of {url}"))
}

fn run(staging: &Scratch, program: &Path, args: &[&str]) -> Result<()> {
    let command = format!("`{} {}`", program.display(), args.join(" "));
    match staging.spawn(program, args, io::stderr()).and_then(|process| process.wait()) {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::Install(format!("{command} ended with {status}"))),
        Err(error) => Err(Error::Install(format!("{command} did not start: {error}"))),
    }
}

/// The test harness would swallow `eprintln!`, and the first run would seem to hang.
fn progress(message: &str) {
    let _ = writeln!(io::stderr(), "steersman-test: {message}");
}
