//! An operator in a process of its own, which is this test program started again.

use std::{
    env, fs,
    net::SocketAddr,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use steersman::{Flags, prelude::*};
use steersman_test::eventually;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use crate::support::{Fixture, Result, Widget};

const FLAGS: &str = "STEERSMAN_TEST_CHILD_FLAGS";

/// A Widget's colour says what is done with it.
async fn reconcile(widget: Obj<Widget>, cx: Ctx) -> Result<Action> {
    tracing::info!(size = widget.spec.size, "began {}", widget.spec.color);
    match &*widget.spec.color {
        "waits" => {
            while cx.live().get_opt::<Widget>(widget.sibling("go-on")).await?.is_none() {
                sleep(Duration::from_millis(20)).await;
            }
            cx.edit_status(&widget, |status| status.count = 1).await?;
        }
        "keeps-writing" => loop {
            let _ = cx.edit_status(&widget, |status| status.count += 1).await;
            sleep(Duration::from_millis(20)).await;
        },
        "leaks" => {
            let secret = cx.get::<Secret>(widget.sibling("secret")).await?;
            cx.edit(&secret, |secret| secret.metadata.labels = crate::support::pairs([("a", "b")])).await?;
            cx.edit(&secret, |secret| secret.type_ = Some("kubernetes.io/dockerconfigjson".into())).await?;
        }
        _ => {}
    }
    Ok(Action::Done)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "other tests start it"]
async fn operator() -> Result {
    let Ok(flags) = env::var(FLAGS) else { return Ok(()) };
    let widgets = Controller::new("widget", kind::<Widget>(), reconcile).reads(kind::<Secret>());
    let operator = Operator::new("child").controller(widgets);
    let operator =
        if flags.contains("--webhook-port") { super::admission::with_webhook(operator) } else { operator };
    Ok(operator.run(Flags::from_args(flags.split(' '))?).await?)
}

pub struct Process {
    child: Child,
    folder: tempfile::TempDir,
}

impl Process {
    /// Starts it through the fixture's proxy.
    pub fn start(f: &Fixture, flags: &[&str]) -> Result<Self> {
        Self::start_with(f, &f.proxy.config(), flags, &[])
    }

    pub fn start_with(
        f: &Fixture,
        config: &kube::Config,
        flags: &[&str],
        env: &[(&str, &str)],
    ) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        f.plane.write_kubeconfig(config, folder.path().join("kubeconfig"))?;
        let child = Command::new(env::current_exe()?)
            .args(["--exact", "production::child::operator", "--ignored", "--nocapture"])
            .env_clear()
            .env("KUBECONFIG", folder.path().join("kubeconfig"))
            .env(FLAGS, super::args(f, flags).join(" "))
            .envs(env.iter().copied())
            .stdout(Stdio::null())
            .stderr(fs::File::create(folder.path().join("log"))?)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { child, folder })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Waits for a whole line that has this text.
    pub async fn logs(&self, text: &str) -> Result<String> {
        let whole = |line: &&str| line.contains(text) && line.ends_with('\n');
        let found =
            eventually(text, async || self.log().split_inclusive('\n').find(whole).map(str::to_owned)).await;
        found.map_err(|error| anyhow::anyhow!("{error}; the log is:\n{}", self.log()))
    }

    pub async fn address(&self, server: &str) -> Result<SocketAddr> {
        let line: Value = serde_json::from_str(&self.logs(&format!(r#""server":"{server}""#)).await?)?;
        Ok(line["address"].as_str().unwrap().parse()?)
    }

    pub async fn signal(&self, name: &str) -> Result {
        signal(&self.child, name).await
    }

    pub async fn ended(&mut self) -> Result<ExitStatus> {
        Ok(timeout(Duration::from_secs(30), self.child.wait()).await??)
    }
}

pub async fn signal(child: &Child, name: &str) -> Result {
    let command = format!("kill -{name} {}", child.id().unwrap());
    anyhow::ensure!(Command::new("sh").args(["-c", &command]).status().await?.success(), "{command} failed");
    Ok(())
}
