//! One script with one set of expectations, for our collector on both servers and for Kubernetes' own.

use std::process::Stdio;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use steersman::{Patch, Propagation, prelude::*};
use steersman_test::{ControlPlane, TestCluster, Wait, on_both};

use crate::site::Site;

on_both!(envtest_no_gc);

const HOLD: &str = "example.com/hold";

async fn envtest_no_gc(cluster: TestCluster) -> Result<()> {
    let _crds = cluster.start(Operator::new("idle").crd::<Site>()).await?;
    script(&cluster.client()?).await
}

#[tokio::test]
async fn kube_controller_manager_does_the_same() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let Ok(program) = plane.program("kube-controller-manager") else {
        eprintln!("skipped: TEST_ASSET_KUBE_CONTROLLER_MANAGER names no program");
        return Ok(());
    };
    plane.install_crds([steersman::schema::Crd::of::<Site>().build()?]).await?;
    let mut manager = tokio::process::Command::new(program);
    manager.args(["--controllers=garbagecollector,namespace", "--leader-elect=false", "--secure-port=0"]);
    manager.args(["--kube-api-qps=500", "--kube-api-burst=500", "--kubeconfig"]).arg(plane.kubeconfig());
    let _manager = manager.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    script(&Client::new(plane.config())?).await
}

async fn script(admin: &Client) -> Result<()> {
    let world = async || {
        let metadata = kube::api::ObjectMeta { generate_name: Some("gc-".into()), ..Default::default() };
        let namespace = admin.create(Namespace { metadata, ..Default::default() }).await?;
        anyhow::Ok(World { client: admin.namespaced(namespace.name()), admin: admin.clone(), namespace })
    };
    // Alone, so that a collector which is still starting has caught up before the others begin.
    background(world().await?).await?;
    tokio::try_join!(
        foreground(world().await?),
        orphan(world().await?),
        odd_owners(world().await?),
        cycle(world().await?),
        namespace(world().await?),
    )
    .map(drop)
}

struct World {
    admin: Client,
    client: Client,
    namespace: Obj<Namespace>,
}

fn reference(owner: &Obj<Dynamic>, blocks: bool) -> Value {
    let (version, kind) = (owner.gvk().api_version(), owner.gvk().kind());
    json!({"apiVersion": version, "kind": kind, "name": owner.name(), "uid": owner.uid(), "blockOwnerDeletion": blocks})
}

fn kinds() -> [Kind; 2] {
    [kind::<Site>().view(), Kind::new("v1", "ConfigMap").unwrap()]
}

impl World {
    /// A Site if the name starts with `site`, and else a ConfigMap. One that ends in `held` has a finalizer.
    async fn add(&self, name: &str, owners: &[Value]) -> Result<Obj<Dynamic>> {
        let finalizers = name.ends_with("held").then_some([HOLD]);
        let mut object =
            json!({"metadata": {"name": name, "ownerReferences": owners, "finalizers": finalizers}});
        let is_site = name.starts_with("site");
        if is_site {
            object["spec"] = json!({"theme": "dark"});
        }
        Ok(self.client.of(&kinds()[usize::from(!is_site)]).create(object.into()).await?)
    }

    async fn set(&self, object: &Obj<Dynamic>, metadata: Value) -> Result<()> {
        Ok(self.client.patch(object, Patch::Merge(json!({"metadata": metadata}))).await.map(drop)?)
    }

    async fn delete(&self, object: &Obj<Dynamic>, propagation: Propagation) -> Result<()> {
        Ok(self.client.propagation(propagation).delete(object).await.map(drop)?)
    }

    /// Each object as its name, `!` if it is being deleted, and `<owner` for each owner.
    async fn becomes(&self, expected: &str) -> Result<()> {
        let matches = async || {
            let mut all = Vec::new();
            for kind in kinds() {
                for object in self.client.of(kind).list(Query::all()).await? {
                    let owners: String = object.owners().map(|owner| format!("<{}", owner.name)).collect();
                    all.push(format!(
                        "{}{}{owners}",
                        object.name(),
                        if object.is_deleting() { "!" } else { "" }
                    ));
                }
            }
            ensure!(all.join(" ") == expected, "{all:?}");
            Ok(())
        };
        Ok(Wait::up_to(std::time::Duration::from_secs(60)).until(format!("{expected:?}"), matches).await?)
    }
}

async fn background(world: World) -> Result<()> {
    let (site, other) = (world.add("site", &[]).await?, world.add("other", &[]).await?);
    let child = world.add("child", &[reference(&site, true)]).await?;
    world.add("grandchild", &[reference(&child, true)]).await?;
    let held = world.add("held", &[reference(&site, true)]).await?;
    world.add("under", &[reference(&held, true)]).await?;
    world.add("shared", &[reference(&site, true), reference(&other, false)]).await?;
    world.delete(&site, Propagation::Background).await?;
    world.becomes("held!<site other shared<other under<held").await?;
    world.set(&held, json!({"finalizers": null})).await?;
    world.becomes("other shared<other").await
}

async fn foreground(world: World) -> Result<()> {
    let (site, other) = (world.add("site", &[]).await?, world.add("other", &[]).await?);
    let child = world.add("child", &[reference(&site, true)]).await?;
    let blocking = world.add("deep-held", &[reference(&child, true)]).await?;
    world.add("loose-held", &[reference(&site, false)]).await?;
    world.add("shared", &[reference(&site, true), reference(&other, true)]).await?;
    world.barrier().await?;
    world.delete(&site, Propagation::Foreground).await?;
    world.becomes("site! child!<site deep-held!<child loose-held!<site other shared<other").await?;
    world.set(&blocking, json!({"finalizers": null})).await?;
    world.becomes("loose-held!<site other shared<other").await
}

async fn orphan(world: World) -> Result<()> {
    let site = world.add("site", &[]).await?;
    let child = world.add("child", &[reference(&site, true)]).await?;
    world.add("grandchild", &[reference(&child, true)]).await?;
    world.barrier().await?;
    world.delete(&site, Propagation::Orphan).await?;
    world.becomes("child grandchild<child").await?;
    world.barrier().await?;
    world.becomes("child grandchild<child").await
}

/// An earlier object of the same name, a kind that is not served, and an owner without a namespace.
async fn odd_owners(world: World) -> Result<()> {
    let site = world.add("site", &[]).await?;
    let with = |field: &str, value: &str| {
        let mut changed = reference(&site, false);
        changed[field] = value.into();
        changed
    };
    let mut unknown = with("uid", "22222222-2222-2222-2222-222222222222");
    unknown["apiVersion"] = "nowhere.example.com/v1".into();
    world.add("unknown", &[unknown]).await?;
    world.add("stale", &[with("uid", "11111111-1111-1111-1111-111111111111")]).await?;
    let roles = world.admin.of(Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole")?);
    let role = roles.create(json!({"metadata": {"name": world.namespace.name()}}).into()).await?;
    world.add("tenant", &[reference(&role, false)]).await?;
    world.barrier().await?;
    world.becomes(&format!("site tenant<{} unknown<site", role.name())).await?;
    world.admin.delete(&role).await?;
    world.becomes("site unknown<site").await
}

async fn cycle(world: World) -> Result<()> {
    let first = world.add("first", &[]).await?;
    let second = world.add("second", &[reference(&first, true)]).await?;
    world.set(&first, json!({"ownerReferences": [reference(&second, true)]})).await?;
    world.barrier().await?;
    world.delete(&first, Propagation::Foreground).await?;
    world.becomes("").await
}

async fn namespace(world: World) -> Result<()> {
    let (admin, name) = (&world.admin, world.namespace.name());
    world.add("site", &[]).await?;
    world.add("map", &[]).await?;
    let held = world.add("site-held", &[]).await?;
    admin.delete(&world.namespace).await?;
    world.becomes("site-held!").await?;
    assert!(admin.get::<Namespace>(name).await?.is_deleting());
    assert!(world.add("late", &[]).await.is_err());

    world.set(&held, json!({"finalizers": null})).await?;
    let gone = async || admin.get_opt::<Namespace>(name).await.map(|found| found.is_none());
    Wait::up_to(std::time::Duration::from_secs(60)).until("the namespace to go", gone).await?;
    admin
        .of(kind::<Namespace>().view::<Dynamic>())
        .create(json!({"metadata": {"name": name}}).into())
        .await?;
    // The server's admission learns of the new namespace through a watch.
    steersman_test::eventually("a create", async || world.add("anew", &[]).await.map(drop)).await?;
    world.becomes("anew").await
}

impl World {
    /// Once an ownerless ConfigMap has been collected, the collector has seen the earlier ones.
    async fn barrier(&self) -> Result<()> {
        let nobody =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "nobody", "uid": self.namespace.name()});
        let marker = self.add("marker", &[nobody]).await?;
        let gone = async || self.client.of(&kinds()[1]).get_opt(&marker).await.map(|found| found.is_none());
        Ok(steersman_test::eventually("the marker to go", gone).await?)
    }
}
