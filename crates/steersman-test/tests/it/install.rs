//! Installation, from a release on a loopback server. The programs in it only print their origin.

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};

use crate::child;

struct Machine {
    home: TempDir,
    index_url: String,
    downloads: Arc<AtomicUsize>,
}

impl Machine {
    /// A machine without micromamba or installed programs.
    async fn new(corrupt: bool) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let bin = home.path().join("bin");
        fs::create_dir(&bin)?;
        let path = std::env::var_os("PATH").unwrap();
        for tool in ["curl", "tar", "gzip", "rm", "mkdir", "cp"] {
            let real = std::env::split_paths(&path).map(|dir| dir.join(tool)).find(|file| file.exists());
            std::os::unix::fs::symlink(real.expect(tool), bin.join(tool))?;
        }
        write_programs(&home.path().join("controller-tools/envtest"), "the release");
        let mut tar = Command::new("tar");
        let mut archive =
            tar.args(["-czf", "-", "controller-tools"]).current_dir(&home).output().await?.stdout;
        let digest = ring::digest::digest(&ring::digest::SHA512, &archive);
        let hash: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        archive[4] ^= u8::from(corrupt);

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let base = format!("http://{}", listener.local_addr()?);
        let mut index = "releases:\n  v1.34.1:\n".to_owned();
        for platform in ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"] {
            index += &format!(
                "    envtest-v1.34.1-{platform}.tar.gz: {{hash: '{hash}', selfLink: '{base}/tgz'}}\n"
            );
        }
        let downloads = Arc::new(AtomicUsize::new(0));
        let (count, index, archive) = (downloads.clone(), Bytes::from(index), Bytes::from(archive));
        let serve = service_fn(move |request: http::Request<_>| {
            let wants_archive = request.uri() == "/tgz";
            count.fetch_add(wants_archive.into(), Ordering::SeqCst);
            let body = if wants_archive { archive.clone() } else { index.clone() };
            std::future::ready(http::Response::builder().body(Full::new(body)))
        });
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), serve.clone()));
            }
        });
        Ok(Self { home, index_url: format!("{base}/index"), downloads })
    }

    /// What an attempt to start a control plane prints.
    async fn start(&self, variables: &[(&str, &Path)]) -> String {
        let home = self.home.path();
        let mut command = child::command(home);
        command.env_clear().env("STEERSMAN_TEST_CHILD", "1").env("STEERSMAN_ENVTEST_INDEX", &self.index_url);
        command.env("TMPDIR", home).env("XDG_CACHE_HOME", home).env("PATH", home.join("bin"));
        String::from_utf8(command.envs(variables.iter().copied()).output().await.unwrap().stderr).unwrap()
    }

    fn cached(&self) -> Vec<String> {
        let entries = fs::read_dir(self.home.path().join("steersman")).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn write_programs(folder: &Path, origin: &str) {
    fs::create_dir_all(folder).unwrap();
    for name in ["etcd", "kube-apiserver"] {
        child::write_script(&folder.join(name), &format!("echo {name} from {origin}"));
    }
}

#[tokio::test]
async fn several_processes_download_the_release_once() -> Result<()> {
    let machine = Machine::new(false).await?;
    let outputs = futures::future::join_all([(); 4].map(|()| machine.start(&[]))).await;
    assert!(outputs.iter().all(|output| output.contains("etcd from the release")), "{outputs:#?}");
    assert_eq!(outputs.iter().filter(|output| output.contains("installing etcd")).count(), 1);
    assert_eq!(machine.downloads.load(Ordering::SeqCst), 1);
    assert_eq!(machine.cached(), ["install.lock", "kubernetes-1.34"]);
    Ok(())
}

#[tokio::test]
async fn a_download_with_the_wrong_checksum_is_not_installed() -> Result<()> {
    let machine = Machine::new(true).await?;
    let output = machine.start(&[]).await;
    assert!(output.contains("does not match its SHA-512 checksum"), "{output}");
    assert_eq!(machine.cached(), ["install.lock"]);
    Ok(())
}

#[tokio::test]
async fn micromamba_is_preferred_and_a_failed_install_is_tried_again() -> Result<()> {
    let machine = Machine::new(false).await?;
    let (micromamba, package) =
        (machine.home.path().join("bin/micromamba"), machine.home.path().join("package"));
    let find_prefix = r#"until [ "$1" = --prefix ]; do shift; done; mkdir "$2""#;
    child::write_script(&micromamba, &format!("{find_prefix}; exit 1"));
    let output = machine.start(&[]).await;
    assert!(output.contains("cannot install the control plane") && output.contains("micromamba"), "{output}");

    write_programs(&package, "conda-forge");
    child::write_script(&micromamba, &format!(r#"{find_prefix}; cp -R '{}' "$2/bin""#, package.display()));
    let output = machine.start(&[]).await;
    assert!(output.contains("etcd from conda-forge"), "{output}");
    assert_eq!(machine.downloads.load(Ordering::SeqCst), 0);
    Ok(())
}

#[tokio::test]
async fn envtest_variables_are_obeyed_in_order() -> Result<()> {
    let machine = Machine::new(false).await?;
    let (assets, own) = (machine.home.path().join("assets"), machine.home.path().join("own"));
    let output = machine.start(&[("KUBEBUILDER_ASSETS", &assets)]).await;
    assert!(output.contains("assets/etcd (from KUBEBUILDER_ASSETS)"), "{output}");

    write_programs(&assets, "the folder");
    write_programs(&own, "the variable");
    let output = machine.start(&[("KUBEBUILDER_ASSETS", &assets)]).await;
    assert!(output.contains("etcd from the folder"), "{output}");
    let output =
        machine.start(&[("KUBEBUILDER_ASSETS", &assets), ("TEST_ASSET_ETCD", &own.join("etcd"))]).await;
    assert!(output.contains("etcd from the variable"), "{output}");
    assert_eq!(machine.downloads.load(Ordering::SeqCst), 0);
    Ok(())
}
