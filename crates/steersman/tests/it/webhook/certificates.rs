//! Certificates from files, and self-managed ones.

use std::{
    collections::BTreeSet,
    fs,
    net::SocketAddr,
    os::unix::fs::symlink,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    core::v1::{ConfigMap, Secret},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;
use steersman::{
    Patch, Reason,
    prelude::*,
    webhook::{Grant, Site},
};
use steersman_test::{Wait, WebhookHost, eventually};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    configure,
    conversion::{Rods, uninjected},
    creation, is_stamped, metric, post, stamp,
};
use crate::support::{Fixture, Result};

#[tokio::test]
async fn serving_cert_rotation() -> Result {
    let (f, volume) = (Fixture::new().await?, tempfile::tempdir()?);
    let pairs = [WebhookHost::new()?, WebhookHost::new()?, WebhookHost::new()?];
    // As the kubelet does it: the files are links through one link that is swapped.
    let mount = |folder: &Path| {
        symlink(folder, volume.path().join("..new"))?;
        fs::rename(volume.path().join("..new"), volume.path().join("..data"))
    };
    mount(pairs[0].cert_dir())?;
    for file in ["tls.crt", "tls.key"] {
        symlink(format!("..data/{file}"), volume.path().join(file))?;
    }
    let flags = format!(
        "--webhook-port=0 --webhook-cert-path={} --leader-elect --leader-election-namespace={}",
        volume.path().display(),
        f.namespace
    );
    let mut replicas = Vec::new();
    for _ in 0..2 {
        let operator = Operator::new("files").webhook(Webhook::defaulting(kind::<ConfigMap>(), stamp));
        let flags: Vec<_> = flags.split(' ').collect();
        replicas
            .push(configure(operator, &Client::new(f.plane.config())?, &pairs[0], &flags)?.start().await?);
    }
    eventually("one leader", async || replicas[0].is_leader() != replicas[1].is_leader()).await?;
    let both_serve = async |pair: &WebhookHost| {
        for replica in &replicas {
            let mut config = pair.config()?;
            config.cluster_url = format!("https://{}", replica.address("webhooks").unwrap()).parse()?;
            post(config, "/mutate--v1-configmap", creation(json!({}))).await?;
        }
        anyhow::Ok(())
    };
    both_serve(&pairs[0]).await?;
    assert!(both_serve(&pairs[1]).await.is_err());
    mount(pairs[1].cert_dir())?;
    eventually("the second pair", async || both_serve(&pairs[1]).await).await?;

    let (missing, mismatched) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::copy(pairs[2].cert_dir().join("tls.crt"), mismatched.path().join("tls.crt"))?;
    fs::copy(pairs[1].cert_dir().join("tls.key"), mismatched.path().join("tls.key"))?;
    for broken in [missing.path(), mismatched.path()] {
        let errors = || metric("certwatcher_read_certificate_errors_total");
        let before = errors();
        mount(broken)?;
        eventually("both to read it", async || errors() >= before + 2.0).await?;
        both_serve(&pairs[1]).await?;
    }
    mount(pairs[2].cert_dir())?;
    Ok(eventually("the third pair", async || both_serve(&pairs[2]).await).await?)
}

/// Two replicas with only the rights that they ask for, behind one address.
struct Deployed {
    f: Fixture,
    own: Fixture,
    rods: Rods,
    site: Site,
    _replicas: Vec<Manager>,
    _service: JoinSet<()>,
}

impl Deployed {
    async fn start(lifetime: &str) -> Result<Self> {
        let (f, own, host) = (Fixture::new().await?, Fixture::new().await?, WebhookHost::new()?);
        let service = TcpListener::bind(host.url().trim_start_matches("https://")).await?;
        let rods = Rods::install(&f, uninjected(&host)).await?;
        let operator = || {
            let allow = async |_: ConfigMap, _: Admission| anyhow::Ok(());
            Operator::new("own")
                .webhook(Webhook::defaulting(kind::<ConfigMap>(), stamp))
                .webhook(Webhook::validating(kind::<ConfigMap>(), allow))
                .webhook(rods.conversion())
        };
        let mut site = host.site(&operator(), &f.namespace);
        (site.namespace, site.ca_bundle) = (own.namespace.clone(), None);
        f.plane.install_webhooks(&operator(), &site).await?;
        let account = f.plane.user(&own.namespace, &[])?;
        permit(&own, &operator().webhook_configurations(&site)?.self_managed).await?;

        let flags = format!(
            "--webhook-port=0 --webhook-certs=self-managed --webhook-cert-lifetime={lifetime} \
             --webhook-namespace={} --webhook-url={}",
            own.namespace,
            host.url()
        );
        let flags: Vec<_> = flags.split(' ').collect();
        let start = async || {
            let builder = configure(operator(), &Client::new(account.clone())?, &host, &flags)?;
            anyhow::Ok(timeout(Duration::from_secs(30), builder.start()).await??)
        };
        let replicas = Vec::from(<[_; 2]>::from(tokio::try_join!(start(), start())?));
        let mut tasks = JoinSet::new();
        tasks.spawn(balance(service, replicas.iter().map(|m| m.address("webhooks").unwrap()).collect()));
        rods.create(&f, "rod", 10).await?;
        let deployed = Self { f, own, rods, site, _replicas: replicas, _service: tasks };
        eventually("the first call", async || deployed.call().await).await?;
        Ok(deployed)
    }

    /// Makes the server call all three webhooks.
    async fn call(&self) -> Result {
        is_stamped(&self.f).await?;
        self.f.other.of::<Dynamic>(self.rods.kind(2)).get(self.f.key("rod")).await?;
        Ok(())
    }

    async fn secret(&self) -> steersman::Result<Obj<Dynamic>> {
        self.own.other.of::<Dynamic>(kind::<Secret>().view()).get(self.own.key(&self.site.secret())).await
    }
}

/// Takes the replicas in turn, as a Service does.
async fn balance(listener: TcpListener, replicas: Vec<SocketAddr>) {
    let mut connections = JoinSet::new();
    for replica in replicas.into_iter().cycle() {
        let (mut caller, _) = listener.accept().await.unwrap();
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut replica = TcpStream::connect(replica).await?;
            tokio::io::copy_bidirectional(&mut caller, &mut replica).await
        });
    }
}

async fn permit(own: &Fixture, grants: &[Grant]) -> Result {
    for (index, grant) in grants.iter().enumerate() {
        let (kind, api) =
            (if grant.namespace.is_some() { "Role" } else { "ClusterRole" }, "rbac.authorization.k8s.io");
        let metadata = json!({"name": format!("{}-{index}", own.namespace), "namespace": grant.namespace});
        let rule = json!({"apiGroups": [grant.group], "resources": [grant.resource], "resourceNames": grant.names, "verbs": grant.verbs});
        let role =
            json!({"apiVersion": format!("{api}/v1"), "kind": kind, "metadata": metadata, "rules": [rule]});
        let binding = json!({
            "apiVersion": format!("{api}/v1"), "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": api, "kind": kind, "name": metadata["name"]},
            "subjects": [{"apiGroup": api, "kind": "User", "name": own.namespace}],
        });
        own.plane.apply_yaml(&own.namespace, &format!("{role}\n{binding}")).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn rotation_under_continuous_calls_loses_none() -> Result {
    let deployed = Deployed::start("15s").await?;
    let done = AtomicBool::new(false);
    let calls = async || {
        let mut count = 0;
        while !done.load(Ordering::Relaxed) && count < 20_000 {
            deployed.call().await?;
            count += 1;
            sleep(Duration::from_millis(10)).await;
        }
        anyhow::Ok(count)
    };
    // The server keeps its connections. This caller shakes hands each time, trusting what the server is told to.
    let handshakes = async {
        let configurations = deployed.f.other.of(kind::<MutatingWebhookConfiguration>());
        let (mut count, mut config) = (0, kube::Config::new(url(&deployed.site).parse()?));
        while !done.load(Ordering::Relaxed) && count < 20_000 {
            let current: Obj<MutatingWebhookConfiguration> =
                configurations.get(Key::named(deployed.site.configuration())).await?;
            let bundle = &current.webhooks.as_ref().unwrap()[0].client_config.ca_bundle.as_ref().unwrap().0;
            let roots = CertificateDer::pem_slice_iter(bundle);
            config.root_cert = Some(roots.map(|der| der.unwrap().to_vec()).collect());
            post(config.clone(), "/mutate--v1-configmap", creation(json!({}))).await?;
            count += 1;
            sleep(Duration::from_millis(10)).await;
        }
        anyhow::Ok(count)
    };
    let rotations = async {
        let mut served = BTreeSet::new();
        let twice = Wait::up_to(Duration::from_secs(60)).until("two whole rotations", async || {
            let secret = deployed.secret().await?;
            served.insert(secret["data"]["tls.crt"].to_string());
            anyhow::Ok(served.len() == 3 && secret["data"]["ca.crt"] == secret["data"]["tls.ca"])
        });
        let waited = twice.await;
        done.store(true, Ordering::Relaxed);
        anyhow::Ok(waited?)
    };
    let (first, second, handshakes, ()) = tokio::try_join!(calls(), calls(), handshakes, rotations)?;
    println!("{} rounds of three webhook calls and {handshakes} handshakes, none lost", first + second);
    assert!(first + second > 20 && handshakes > 20);
    Ok(())
}

fn url(site: &Site) -> &str {
    let steersman::webhook::Address::Url(url) = &site.address else { panic!("the site has no URL") };
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn drift_is_mended_and_a_deleted_secret_is_replaced() -> Result {
    let deployed = Deployed::start("2160h").await?;
    let (client, site) = (&deployed.f.other, &deployed.site);
    let first = deployed.secret().await?;
    let holders = [
        ("MutatingWebhookConfiguration.v1.admissionregistration.k8s.io", site.configuration(), "/webhooks/0"),
        (
            "ValidatingWebhookConfiguration.v1.admissionregistration.k8s.io",
            site.configuration(),
            "/webhooks/0",
        ),
        ("CustomResourceDefinition.v1.apiextensions.k8s.io", deployed.rods.crd(), "/spec/conversion/webhook"),
    ];
    for (kind, name, at) in holders {
        let (api, path) =
            (client.of::<Dynamic>(kind.parse::<Kind>()?), format!("{at}/clientConfig/caBundle"));
        api.patch(Key::named(&name), Patch::Json(json!([{"op": "remove", "path": path}]))).await?;
        let restored = async || {
            api.get(Key::named(&name)).await.map(|o| o.pointer(&path) == Some(&first["data"]["ca.crt"]))
        };
        eventually(format!("the bundle of {kind}"), restored).await?;
    }
    eventually("calls to work", async || deployed.call().await).await?;

    deployed.own.other.delete(&first).await?;
    let staged = async || {
        deployed.secret().await.map(|secret| secret["data"]["next.crt"].is_string().then_some(secret))
    };
    assert_eq!(eventually("a new Secret", staged).await?["data"]["tls.crt"], first["data"]["tls.crt"]);
    deployed.call().await?;

    // The same rights reach no other Secret.
    let account = Client::new(deployed.f.plane.user(&deployed.own.namespace, &[])?)?;
    let other = Secret { metadata: deployed.own.meta("other"), ..Default::default() };
    assert_eq!(account.apply(other.clone()).await.unwrap_err().reason(), Reason::Forbidden);
    assert_eq!(account.create(other).await.unwrap_err().reason(), Reason::Forbidden);
    Ok(())
}

#[tokio::test]
async fn a_bundle_that_cannot_be_injected_is_reported() -> Result {
    let (f, host) = (Fixture::new().await?, WebhookHost::new()?);
    let operator = Operator::new("own").webhook(Webhook::defaulting(kind::<ConfigMap>(), stamp));
    let mut site = host.site(&operator, &f.namespace);
    (site.namespace, site.ca_bundle) = (f.plane.namespace("own").await?, None);
    f.plane.install_webhooks(&operator, &site).await?;
    let broken =
        f.proxy.on(|request| request.path.contains("webhookconfigurations/")).fail(400, "BadRequest");
    let (namespace, url) =
        (format!("--webhook-namespace={}", site.namespace), format!("--webhook-url={}", host.url()));
    let flags = ["--webhook-certs=self-managed", &namespace, &url];
    let manager = configure(operator, &f.client, &host, &flags)?.start().await?;
    let reported = || manager.problems().iter().any(|problem| problem.contains("webhooks' certificate"));
    eventually("the problem", async || reported()).await?;
    drop(broken);
    eventually("a call", async || is_stamped(&f).await).await?;
    Ok(eventually("no problem", async || !reported()).await?)
}
