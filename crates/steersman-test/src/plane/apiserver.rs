//! kube-apiserver's files, flags and readiness.

use std::fs;

use kube::config::AuthInfo;

use super::{connect, etcd::Etcd, server::Launcher};
use crate::{
    error::{Context, Result},
    pki::{self, Authority},
    process::{Process, Scratch},
};

/// Everything needed to start the same server again.
pub(super) struct ApiServer {
    launcher: Launcher,
    args: Vec<String>,
    admin: AuthInfo,
}

impl ApiServer {
    pub(super) fn prepare(launcher: Launcher, folder: &Scratch, ca: &Authority, etcd: &Etcd) -> Result<Self> {
        let mut args = vec![format!("--etcd-servers=http://127.0.0.1:{}", etcd.port)];
        if !etcd.reports_progress {
            // Else the server turns every plain watch from version 0 into a watch-list, and fails it.
            args.push("--feature-gates=WatchList=false".into());
        }
        args.extend(
            [
                "--bind-address=127.0.0.1",
                // With these two, the machine needs no network interface but loopback.
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--authorization-mode=RBAC",
                "--allow-privileged=true",
                // No controller creates the `default` account that this plugin wants for every Pod.
                "--disable-admission-plugins=ServiceAccount",
                "--service-cluster-ip-range=10.0.0.0/16",
                "--service-account-issuer=https://kubernetes.default.svc",
            ]
            .map(String::from),
        );
        let (serving, tokens) = (ca.server()?, pki::new_key()?);
        for (flag, pem) in [
            ("client-ca-file", ca.pem()),
            ("tls-cert-file", serving.certificate),
            ("tls-private-key-file", serving.key),
            ("service-account-key-file", tokens.public_key_pem()),
            ("service-account-signing-key-file", tokens.serialize_pem()),
        ] {
            let path = folder.path().join(flag);
            fs::write(&path, pem).cannot(format_args!("write {}", path.display()))?;
            args.push(format!("--{flag}={}", path.display()));
        }
        Ok(Self { launcher, args, admin: ca.user("admin", &["system:masters"])? })
    }

    pub(super) fn admin(&self, ca: &Authority, port: u16) -> Result<kube::Config> {
        let mut config = ca.config("https", port)?;
        config.auth_info = self.admin.clone();
        Ok(config)
    }

    pub(super) async fn start(
        &self,
        folder: &Scratch,
        ca: &Authority,
        port: Option<u16>,
    ) -> Result<(Process, u16)> {
        let args = |port| [&self.args[..], &[format!("--secure-port={port}")]].concat();
        let probe = |port| async move {
            let client = connect(self.admin(ca, port)?)?;
            for path in ["/readyz", "/api/v1/namespaces/default"] {
                let action = format!("get {path}");
                let request = http::Request::get(path).body(Vec::new().into()).cannot(&action)?;
                let status = client.send(request).await.cannot(&action)?.status();
                status.is_success().then_some(()).ok_or(status.to_string()).cannot(&action)?;
            }
            Ok(())
        };
        self.launcher.start(folder, port, args, probe).await
    }
}
