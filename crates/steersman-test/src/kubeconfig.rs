//! Saving client settings for other programs.

use std::{io::Write, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::error::{Context, Result};

/// Replaces the file in one step, and makes it readable by its owner only.
pub(crate) fn write(config: &kube::Config, path: &Path) -> Result<()> {
    let roots = config.root_cert.as_ref().map(|roots| {
        let blocks: Vec<_> = roots.iter().map(|der| pem::Pem::new("CERTIFICATE", der.clone())).collect();
        BASE64_STANDARD.encode(pem::encode_many(&blocks))
    });
    let cluster = kube::config::Cluster {
        server: Some(config.cluster_url.to_string().trim_end_matches('/').into()),
        certificate_authority_data: roots,
        insecure_skip_tls_verify: config.accept_invalid_certs.then_some(true),
        tls_server_name: config.tls_server_name.clone(),
        proxy_url: config.proxy_url.as_ref().map(ToString::to_string),
        disable_compression: config.disable_compression.then_some(true),
        ..Default::default()
    };
    let name = "steersman-test";
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": config.auth_info}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": config.default_namespace}}],
    });
    let action = format!("write {}", path.display());
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).cannot(&action)?;
    draft.write_all(format!("{file:#}\n").as_bytes()).cannot(&action)?;
    draft.persist(path).map(drop).cannot(&action)
}
