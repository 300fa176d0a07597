use std::{fs, net::TcpListener, path::Path, process::Stdio, time::Duration};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, WatchEvent, WatchParams};
use steersman_test::{ControlPlane, Error, eventually};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{child, config_map};

/// The command lines that mention `folder`.
fn processes_in(folder: &Path) -> Vec<String> {
    let all = std::process::Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().unwrap().stdout;
    String::from_utf8_lossy(&all)
        .lines()
        .filter(|l| l.contains(folder.to_str().unwrap()))
        .map(Into::into)
        .collect()
}

async fn assert_nothing_left_in(tmp: &Path) -> Result<()> {
    let gone = eventually("servers and files to go", async || {
        let (processes, files) = (processes_in(tmp), fs::read_dir(tmp)?.count());
        ensure!(processes.is_empty() && files == 0, "{files} files and {processes:?}");
        anyhow::Ok(())
    });
    Ok(gone.await?)
}

#[tokio::test]
async fn envtest_orphans_and_ports() -> Result<()> {
    let installed = ControlPlane::shared().await?;
    let scripts = tempfile::tempdir()?;
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let port = taken.local_addr()?.port();
    // Each server's first start is sent to a port that is taken.
    let clashing = |name: &str, flag: String| {
        let (path, real) = (scripts.path().join(name), installed.program(name).unwrap());
        let real = real.display();
        child::write_script(
            &path,
            &format!(r#"mkdir "$0.tried" && exec '{real}' "$@" {flag}; exec '{real}' "$@""#),
        );
        path
    };
    let [clash, broken, killed] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let failing = scripts.path().join("failing");
    child::write_script(&failing, "echo no such luck; exit 3");

    let clashed = child::command(clash.path())
        .env("TEST_ASSET_ETCD", clashing("etcd", format!("--listen-client-urls=http://127.0.0.1:{port}")))
        .env("TEST_ASSET_KUBE_APISERVER", clashing("kube-apiserver", format!("--secure-port={port}")))
        .spawn()?;
    let failed = child::command(broken.path()).env("TEST_ASSET_KUBE_APISERVER", failing).spawn()?;
    let mut victim = child::command(killed.path()).stdin(Stdio::piped()).spawn()?;

    // A control plane takes seconds of CPU to start, so a crowd of them is asked for by name.
    let crowd = std::env::var("STEERSMAN_ENVIRONMENTS").map_or(Ok(3), |count| count.parse::<usize>())?;
    let folders: Vec<_> = (3..crowd).map(|_| tempfile::tempdir().unwrap()).collect();
    let others: Vec<_> = folders.iter().map(|tmp| child::command(tmp.path()).spawn().unwrap()).collect();

    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    while !lines.next_line().await?.expect("the child ended early").contains(child::READY) {}
    for server in ["--data-dir", "--secure-port"] {
        assert!(processes_in(killed.path()).iter().any(|line| line.contains(server)));
    }
    victim.kill().await?;

    let clashed = clashed.wait_with_output().await?;
    assert!(clashed.status.success(), "{clashed:?}");
    assert!(["etcd.tried", "kube-apiserver.tried"].iter().all(|mark| scripts.path().join(mark).exists()));
    let failure = String::from_utf8(failed.wait_with_output().await?.stderr)?;
    assert!(failure.contains("kube-apiserver stopped while starting (exit status: 3)"), "{failure}");
    assert!(failure.contains("no such luck"), "{failure}");
    for other in others {
        let output = other.wait_with_output().await?;
        assert!(output.status.success(), "{output:?}");
    }
    for tmp in [clash, broken, killed].into_iter().chain(folders) {
        assert_nothing_left_in(tmp.path()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_restart_keeps_data_a_compaction_expires_versions_and_drop_cleans_up() -> Result<()> {
    // In a task, to show that the futures are `Send`.
    let plane = tokio::spawn(async {
        let plane = ControlPlane::start().await?;
        plane.apply_yaml("default", &config_map("old")).await?;
        Ok::<_, Error>(plane)
    });
    let plane = plane.await??;
    let maps = Api::<ConfigMap>::default_namespaced(plane.config().try_into()?);
    let old = maps.get("old").await?.metadata.resource_version.unwrap();
    plane.apply_yaml("default", &[config_map("new"), config_map("newer")].join("\n---\n")).await?;

    plane.stop_apiserver().await?;
    assert!(maps.get("old").await.is_err());
    plane.compact().await?;
    plane.compact().await?;
    plane.start_apiserver().await?;

    maps.get("new").await?;
    let event = std::pin::pin!(maps.watch(&WatchParams::default(), &old).await?).try_next().await?;
    assert!(matches!(&event, Some(WatchEvent::Error(status)) if status.code == 410), "{event:?}");

    let folder = plane.kubeconfig().parent().unwrap().to_owned();
    drop(plane);
    assert!(!folder.exists());
    Ok(eventually("the servers to go", async || processes_in(&folder).is_empty()).await?)
}

#[tokio::test]
async fn start_failures_name_the_cause() -> Result<()> {
    let error = ControlPlane::builder().apiserver_arg("--no-such-flag").start().await.unwrap_err();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");

    let error = ControlPlane::builder().etcd("/no/etcd").start().await.unwrap_err();
    assert_eq!(error.to_string(), "etcd is not at /no/etcd (given to the builder)");

    let scripts = tempfile::tempdir()?;
    let stuck = scripts.path().join("etcd");
    child::write_script(&stuck, "echo thinking; exec sleep 60");
    let builder = ControlPlane::builder().etcd(stuck).start_timeout(Duration::from_secs(2));
    let error = builder.start().await.unwrap_err().to_string();
    assert!(error.starts_with("etcd was not ready after 2s") && error.ends_with("thinking"), "{error}");
    Ok(())
}
