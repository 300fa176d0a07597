//! `cargo run --example quickstart` runs the operator of `site.rs` on an in-memory API server.
//!
//! It downloads nothing, reads no kubeconfig and touches no cluster.

mod site;

use k8s_openapi::api::core::v1::ConfigMap;
use site::{Site, SiteSpec};
use steersman_test::{TestCluster, condition};

const THEME: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: dark}, data: {background: black}}";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("Starting the operator on an in-memory API server, with its CRD and only its own role");
    let run = TestCluster::in_memory().await?.start(site::operator()).await?;

    println!("\nCreating the Site blog, whose theme does not exist yet");
    let blog = run.create(Site::new("blog", SiteSpec { theme: "dark".into() })).await?;
    show(&*run.wait_for(&blog, condition("Ready").is_false()).await?);

    println!("\nCreating the theme. The reconcile looked for it, so it runs again");
    run.apply_yaml(THEME).await?;
    show(&*run.wait_for(&blog, condition("Ready")).await?);
    let page = run.get::<ConfigMap>("blog-page").await?;
    println!("  ConfigMap {}: {:?}", page.name(), page.data.clone().unwrap_or_default());

    println!("\nDone. The operator is in crates/steersman/examples/quickstart/site.rs");
    Ok(())
}

fn show(site: &Site) {
    if let Some(ready) = site.status.as_ref().and_then(|status| status.conditions.get("Ready")) {
        println!("  Site blog: Ready={} ({})", ready.status, ready.reason);
    }
}
