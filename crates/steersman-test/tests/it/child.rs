//! A test process of its own, for tests that need another environment or something to kill.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use steersman_test::ControlPlane;
use tokio::process::Command;

pub const READY: &str = "control plane is ready";

/// Runs a control plane, with its files under `tmp`, until standard input closes.
pub fn command(tmp: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "child::hold_a_control_plane", "--ignored", "--nocapture"]);
    command.env("TMPDIR", tmp).env("STEERSMAN_TEST_CHILD", "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

#[tokio::test]
#[ignore = "the body of other tests' child processes"]
async fn hold_a_control_plane() -> anyhow::Result<()> {
    if std::env::var_os("STEERSMAN_TEST_CHILD").is_some() {
        ControlPlane::shared().await?;
        println!("{READY}");
        std::io::read_to_string(std::io::stdin())?;
    }
    Ok(())
}

pub fn write_script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}
