//! Having the server call webhooks that a test serves on loopback.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
};
use serde_json::{Value, json};
use steersman::{
    Namespaces, Operator,
    webhook::{Address, Site},
};
use tempfile::TempDir;

use super::{ControlPlane, connect, objects::CRD};
use crate::{
    error::{Context, Error, Result},
    eventually, manifest,
    pki::Authority,
    port,
};

const REGISTRATION: &str = "admissionregistration.k8s.io";
/// Validators first, since a defaulter that is not up yet could keep the canary from reaching them.
const CONFIGURATIONS: [&str; 2] = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];

/// A free port on loopback and a certificate for it, as envtest's `WebhookInstallOptions` has.
///
/// ```no_run
/// # async fn test(operator: steersman::Operator) -> Result<(), Box<dyn std::error::Error>> {
/// use steersman::{Client, Flags};
/// use steersman_test::{ControlPlane, WebhookHost};
///
/// let (plane, host) = (ControlPlane::shared().await?, WebhookHost::new()?);
/// let namespace = plane.namespace("blog").await?;
/// plane.install_webhooks(&operator, &host.site(&operator, &namespace)).await?;
/// let flags = Flags::from_args(host.args())?;
/// let manager = operator.configure(Client::new(plane.config())?, &flags)?.start().await?;
/// # Ok(()) }
/// ```
pub struct WebhookHost {
    authority: Authority,
    folder: TempDir,
    port: u16,
}

impl WebhookHost {
    /// Writes `tls.crt` and `tls.key` into a folder that lasts as long as this does.
    pub fn new() -> Result<Self> {
        let (authority, folder) = (Authority::new()?, tempfile::tempdir().cannot("create a folder")?);
        let identity = authority.server()?;
        for (name, pem) in [("tls.crt", identity.certificate), ("tls.key", identity.key)] {
            fs::write(folder.path().join(name), pem).cannot(format!("write {name}"))?;
        }
        Ok(Self { authority, folder, port: port::free()? })
    }

    /// Where the webhooks are to be served: `https://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The folder with the certificate and its key.
    pub fn cert_dir(&self) -> &Path {
        self.folder.path()
    }

    /// Settings for a client that calls the webhooks itself.
    pub fn config(&self) -> Result<kube::Config> {
        self.authority.config("https", self.port)
    }

    /// The flags that make an operator serve here, with no probes, Lease or delay in stopping.
    pub fn args(&self) -> Vec<String> {
        let fixed = "--webhook-host=127.0.0.1 --webhook-shutdown-delay=0s \
                     --health-probe-bind-address=0 --leader-elect=false";
        let own = [
            format!("--webhook-port={}", self.port),
            format!("--webhook-cert-path={}", self.cert_dir().display()),
        ];
        fixed.split(' ').map(str::to_owned).chain(own).collect()
    }

    /// This host as the operator's site. Its webhooks get the requests of one namespace, so that tests
    /// can share a server; those for cluster-scoped kinds and conversions get all.
    pub fn site(&self, operator: &Operator, namespace: &str) -> Site {
        let mut site = operator.webhook_site(&format!("{namespace}-system"));
        site.address = Address::Url(self.url());
        site.ca_bundle = Some(self.authority.pem().into());
        site.namespaces = Some(Namespaces::named([namespace]));
        site
    }

    /// Points a `clientConfig` that names a Service here.
    fn claim(&self, config: &mut Value) {
        if let Some(service) = config.get("service") {
            let url = format!("{}{}", self.url(), service["path"].as_str().unwrap_or_default());
            *config = json!({"url": url, "caBundle": BASE64_STANDARD.encode(self.authority.pem())});
        }
    }
}

/// An operator's webhook configurations, and its CRDs with their conversions.
pub(crate) fn definitions(operator: &Operator, site: &Site) -> Result<Vec<Value>> {
    let wanted = operator.webhook_configurations(site).cannot("describe the webhooks")?;
    let mut objects = vec![json!(wanted.validating), json!(wanted.mutating)];
    for crd in operator.crds() {
        let mut built = crd.build().cannot("install a CRD")?;
        built.spec.conversion = wanted.conversions.get(crd.name()).cloned();
        objects.push(json!(built));
    }
    objects.retain(|object| !object.is_null());
    Ok(objects)
}

impl ControlPlane {
    /// Installs an operator's CRDs, with their conversions, and its webhook configurations. It returns once
    /// the server enforces them, so matching requests fail until the operator is started.
    pub async fn install_webhooks(&self, operator: &Operator, site: &Site) -> Result<()> {
        self.enforce(definitions(operator, site)?).await
    }

    /// Installs the webhook configurations and CRDs in a file or folder, with `host` in place of every
    /// Service that they name. Other documents are skipped; finding none of these is an error.
    pub async fn install_webhook_files(&self, path: impl AsRef<Path>, host: &WebhookHost) -> Result<()> {
        let mut objects = manifest::read(path.as_ref())?;
        objects.retain(|object| CONFIGURATIONS.iter().chain([&CRD]).any(|kind| object["kind"] == *kind));
        if objects.is_empty() {
            let (origin, problem) = (path.as_ref().display().to_string(), "holds no webhook or CRD".into());
            return Err(Error::Manifest { origin, problem });
        }
        for object in &mut objects {
            object
                .pointer_mut("/spec/conversion/webhook/clientConfig")
                .into_iter()
                .for_each(|c| host.claim(c));
            let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
            webhooks.filter_map(|webhook| webhook.get_mut("clientConfig")).for_each(|c| host.claim(c));
        }
        self.enforce(objects).await
    }

    pub(crate) async fn enforce(&self, objects: Vec<Value>) -> Result<()> {
        for kind in [CRD].into_iter().chain(CONFIGURATIONS) {
            let chosen = objects.iter().filter(|object| object["kind"] == kind).cloned().collect();
            if !self.apply_all("default", chosen).await?.is_empty() && kind != CRD {
                self.catch_up(kind).await?;
            }
        }
        Ok(())
    }

    /// The server learns of configurations by a watch, in order. So once it enforces a canary, whose
    /// condition fails before anything is called, it enforces all earlier ones.
    async fn catch_up(&self, kind: &str) -> Result<()> {
        let mark = format!("canary{}", fastrand::u64(..));
        let name = format!("0.{mark}.test");
        let canary = json!({
            "apiVersion": format!("{REGISTRATION}/v1"), "kind": kind, "metadata": {"name": name},
            "webhooks": [{
                "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": self.config().cluster_url.to_string()},
                "objectSelector": {"matchLabels": {&mark: ""}},
                "matchConditions": [{"name": "fails", "expression": format!("object.{mark} == 1")}],
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["limitranges"], "operations": ["CREATE"]}],
            }],
        });
        self.apply_all("default", vec![canary]).await?;

        let client = connect(self.config())?;
        let resource = |group, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let limits = resource("", "LimitRange");
        let mut probe = DynamicObject::new("probe", &limits);
        probe.metadata.labels = Some([(mark.clone(), String::new())].into());
        let api = Api::namespaced_with(client.clone(), "default", &limits);
        let refused = move || {
            let (api, probe, mark) = (api.clone(), probe.clone(), mark.clone());
            async move {
                match api.create(&PostParams { dry_run: true, field_manager: None }, &probe).await {
                    Err(error) if error.to_string().contains(&mark) => Ok(true),
                    other => other.map(|_| false),
                }
            }
        };
        let enforced = eventually(format!("the server to enforce a {kind}"), refused).await;
        let canaries = Api::<DynamicObject>::all_with(client, &resource(REGISTRATION, kind));
        canaries.delete(&name, &Default::default()).await.cannot(format!("delete {name}"))?;
        enforced
    }
}
