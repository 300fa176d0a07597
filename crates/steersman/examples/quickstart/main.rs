//! `cargo run --example quickstart` runs the operator of `site.rs` on a control plane of its own.
//!
//! It reads no kubeconfig and touches no other cluster.

mod site;

use k8s_openapi::api::core::v1::ConfigMap;
use site::Site;
use steersman::{prelude::*, schema::Crd};
use steersman_test::{ControlPlane, eventually};

const SITE: &str = "{apiVersion: example.com/v1, kind: Site, metadata: {name: blog}, spec: {theme: dark}}";
const THEME: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: dark}, data: {background: black}}";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("Starting a local etcd and kube-apiserver");
    let plane = ControlPlane::start().await?;
    plane.install_crds([Crd::of::<Site>().build()?]).await?;
    let operator = site::operator().start(Client::new(plane.config())?).await?;
    let user = Client::new(plane.config())?.namespaced("default");

    println!("\nCreating the Site blog, whose theme does not exist yet");
    plane.apply_yaml("default", SITE).await?;
    show_when_ready_is("False", &user).await?;

    println!("\nCreating the theme. The reconcile looked for it, so it runs again");
    plane.apply_yaml("default", THEME).await?;
    show_when_ready_is("True", &user).await?;
    let page = user.get::<ConfigMap>("blog-page").await?;
    println!("  ConfigMap {}: {:?}", page.name(), page.data.clone().unwrap_or_default());

    operator.stop().await?;
    println!("\nDone. The operator is in crates/steersman/examples/quickstart/site.rs");
    Ok(())
}

async fn show_when_ready_is(status: &str, user: &Client) -> anyhow::Result<()> {
    let ready = eventually(format!("Ready={status}"), async || {
        let site = user.get::<Site>("blog").await?;
        let ready = site.status.as_ref().and_then(|site| site.conditions.get("Ready"));
        anyhow::Ok(ready.filter(|ready| ready.status == status).cloned())
    });
    println!("  Site blog: Ready={status} ({})", ready.await?.reason);
    Ok(())
}
