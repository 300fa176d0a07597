//! Child processes and folders that cannot outlive this process.
//!
//! No code of ours runs after SIGKILL, but the kernel does close our pipes. So each resource has a small
//! shell that waits on one. The shells have their own process groups, out of reach of Ctrl-C.

use std::{
    ffi::OsStr,
    io::{self, PipeWriter, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

/// Becomes the program, leaving a watcher in its process group. Killing the group, and not a process id,
/// cannot hit a stranger that got a recycled id. Descriptor 4 keeps the folder while the program lives.
const TETHER: &str = r#"exec 3<&0 4>&1 1>&2 </dev/null
(read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"#;

const JANITOR: &str = r#"read -r _; rm -rf -- "$1""#;

/// A private folder, removed on drop, or once this process and all that it started there have died.
pub(crate) struct Scratch {
    path: PathBuf,
    hold: PipeWriter,
    janitor: Child,
}

impl Scratch {
    pub(crate) fn new_in(parent: &Path) -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;

        let folder = tempfile::Builder::new()
            .prefix("steersman-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)?;
        let (released, hold) = io::pipe()?;
        let janitor = shell(JANITOR)
            .arg(folder.path())
            .stdin(released)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { path: folder.keep(), hold, janitor })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Starts a program, with both of its outputs sent to `output`.
    pub(crate) fn spawn(
        &self,
        program: &Path,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        output: impl Into<Stdio>,
    ) -> io::Result<Process> {
        let mut command = shell(TETHER);
        command.arg(program).args(args).stdin(Stdio::piped()).stdout(self.hold.try_clone()?).stderr(output);
        // etcd takes these as settings, and refuses to start when one repeats a flag.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_"))
        {
            command.env_remove(name);
        }
        let mut child = command.spawn()?;
        Ok(Process { tether: child.stdin.take(), child })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.hold.write_all(b"\n");
        let _ = self.janitor.wait();
    }
}

/// A running program, killed on drop or when this process dies.
pub(crate) struct Process {
    child: Child,
    tether: Option<std::process::ChildStdin>,
}

impl Process {
    pub(crate) fn exited(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    pub(crate) fn wait(mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A line, because a child that another thread is starting may briefly share the pipe.
        if let Some(tether) = &mut self.tether {
            let _ = tether.write_all(b"\n");
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "steersman-test"]).process_group(0);
    command
}
