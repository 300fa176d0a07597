//! The command line of the webhook server.

use std::{env, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

use super::flags::duration;
use crate::{
    error::{Error, Result},
    server::{BindAddress, Certificate},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Certs {
    /// From --webhook-cert-path, and read again when they change
    Files,
    /// Issued into a Secret, injected as caBundle, and rotated
    SelfManaged,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
pub(super) struct WebhookFlags {
    /// Serve the webhooks, if there are any
    #[arg(
        long,
        env = "ENABLE_WEBHOOKS",
        value_name = "BOOL",
        default_value = "true",
        hide_possible_values = true
    )]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    enable_webhooks: bool,

    /// The webhooks' port; negative for none
    #[arg(long, value_name = "PORT", default_value_t = 9443, allow_negative_numbers = true)]
    webhook_port: i32,

    /// The interface to serve webhooks on. Without it, all
    #[arg(long, value_name = "HOST")]
    webhook_host: Option<String>,

    /// Where the webhooks' certificate comes from
    #[arg(long, value_name = "SOURCE", default_value = "files")]
    pub webhook_certs: Certs,

    /// The folder of the certificate. Without it, k8s-webhook-server/serving-certs in the temporary folder
    #[arg(long, value_name = "FOLDER")]
    pub webhook_cert_path: Option<PathBuf>,

    /// The file of the certificate's chain
    #[arg(long, value_name = "NAME", default_value = "tls.crt")]
    pub webhook_cert_name: PathBuf,

    /// The file of its key
    #[arg(long, value_name = "NAME", default_value = "tls.key")]
    pub webhook_cert_key: PathBuf,

    /// Answer only callers with a certificate from this CA
    #[arg(long, value_name = "FILE")]
    webhook_client_ca: Option<PathBuf>,

    /// How long a self-managed certificate is valid
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = duration)]
    pub webhook_cert_lifetime: Duration,

    /// The namespace of the self-managed Secret and of the Service. Without it, the Pod's
    #[arg(long, value_name = "NAME")]
    pub webhook_namespace: Option<String>,

    /// The URL to issue a self-managed certificate for, in place of the Service
    #[arg(long, value_name = "URL")]
    pub webhook_url: Option<String>,

    /// How long webhooks are served at least after readiness has dropped
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    pub webhook_shutdown_delay: Duration,
}

impl WebhookFlags {
    pub fn address(&self) -> Result<BindAddress> {
        if !self.enable_webhooks || self.webhook_port < 0 {
            return Ok(BindAddress::default());
        }
        let host = self.webhook_host.as_deref().unwrap_or_default();
        let address = match host.contains(':') && !host.starts_with('[') {
            true => format!("[{host}]:{}", self.webhook_port),
            false => format!("{host}:{}", self.webhook_port),
        };
        address.parse().map_err(|error: Error| error.context("--webhook-host and --webhook-port"))
    }

    pub async fn certificate_files(&self) -> Result<Certificate> {
        let usual = || env::temp_dir().join("k8s-webhook-server/serving-certs");
        let folder = self.webhook_cert_path.clone().unwrap_or_else(usual);
        let (chain, key) = (folder.join(&self.webhook_cert_name), folder.join(&self.webhook_cert_key));
        Certificate::from_files(chain, key).await.map_err(|error| {
            error.hint("set --webhook-cert-path or --webhook-certs=self-managed, or ENABLE_WEBHOOKS=false")
        })
    }

    pub async fn client_ca(&self) -> Result<Option<Vec<u8>>> {
        let Some(file) = &self.webhook_client_ca else { return Ok(None) };
        let pem = tokio::fs::read(file).await;
        pem.map(Some).map_err(|error| Error::config(format!("cannot read {}: {error}", file.display())))
    }
}
