use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use steersman::prelude::*;
use steersman_test::eventually;

use super::*;

fn noise(seed: u64, len: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.alphanumeric()).collect()
}

#[tokio::test]
async fn unrelated_secrets_oom() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        let secret = cx.get_opt::<Secret>(widget.sibling(&widget.spec.color)).await?;
        cx.state().add(format!(
            "{} has {:?}.",
            widget.spec.color,
            secret.map(|s| s.data.iter().flatten().count())
        ));
        Ok(Action::Done)
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let secret = |name: &str| {
        let data = Some([("key".to_owned(), ByteString(noise(1, 50_000).into()))].into());
        Secret { metadata: f.meta(name), data, ..Default::default() }
    };
    stream::iter(0..50)
        .map(|i| f.other.create(secret(&format!("s{i}"))))
        .buffer_unordered(8)
        .try_collect::<Vec<_>>()
        .await?;
    let widget =
        f.other.create(Widget { spec: WidgetSpec { size: 0, color: "s1".into() }, ..f.widget("w") }).await?;

    let undeclared =
        f.run(Controller::new("no-secrets", kind::<Widget>(), reconcile).state(notes.clone())).await?;
    notes.wait_for("s1 has Some(1).").await?;
    undeclared.stop().await?;
    assert!(f.proxy.matching(|r| r.resource() == "secrets").iter().all(|r| r.is_get()));

    let following = Controller::new("one-secret", kind::<Widget>(), reconcile).follows(kind::<Secret>());
    let _manager = f.run(following.state(notes.clone())).await?;
    let watched = || {
        f.proxy.open_watches("secrets").iter().map(|w| w.param("fieldSelector")).collect::<Option<Vec<_>>>()
    };
    eventually("a watch on s1", async || watched().is_some_and(|all| all == ["metadata.name=s1"])).await?;
    f.other.edit(&f.other.get::<Secret>("s1").await?, |secret| secret.data = None).await?;
    notes.wait_for("s1 has Some(0).").await?;

    f.other.edit(&widget, |w| w.spec.color = "later".into()).await?;
    notes.wait_for("later has None.").await?;
    f.other.create(secret("later")).await?;
    notes.wait_for("later has Some(1).").await?;
    eventually("the watch to move", async || watched().is_some_and(|all| all == ["metadata.name=later"]))
        .await?;
    f.other.delete(&widget).await?;
    eventually("the watch to close", async || f.proxy.open_watches("secrets").is_empty()).await?;
    assert!(
        f.proxy
            .matching(|r| r.resource() == "secrets" && !r.is_get())
            .iter()
            .all(|r| r.param("fieldSelector").is_some())
    );
    Ok(())
}

/// The heap is measured here, so the work is done by a process that runs nothing else.
#[tokio::test]
async fn list_memory_peak() -> Result {
    const OBJECTS: u64 = 100;
    const SIZE: usize = 500_000;
    if !heap::is_alone("faults::memory::list_memory_peak")? {
        return Ok(());
    }
    let f = Fixture::new().await?;
    let blobs = f.other.of(kind::<ConfigMap>().view::<Metadata>());
    for i in 0..OBJECTS {
        f.other.create(f.config_map(&format!("m{i:03}"), &noise(i, SIZE))).await?;
    }
    let maps = f.client.namespaced(&f.namespace).of(kind::<ConfigMap>());
    let count = async || {
        f.client
            .of(kind::<ConfigMap>().view::<Metadata>())
            .list(Query::namespace(&f.namespace))
            .await
            .map(|all| all.len() as u64)
    };
    let (empty, one_copy) = (heap::reset(), OBJECTS as usize * SIZE);
    let _cached = maps.cache().await?;
    watching(&f, "configmaps").await?;

    f.proxy.clear();
    let _expired = expire(&f, "configmaps", &f.namespace);
    let relisted = || {
        f.proxy.matching(|r| is_listing(r) && !r.open).len() == 1
            && !f.proxy.open_watches("configmaps").is_empty()
    };
    eventually("the relist", async || {
        assert_eq!(count().await?, OBJECTS, "readers see the whole cache throughout");
        anyhow::Ok(relisted())
    })
    .await?;
    let peak = heap::peak() - empty;
    assert!(
        peak > one_copy * 9 / 10 && peak < one_copy * 13 / 10,
        "{peak} bytes at the peak, for {one_copy}"
    );

    for i in 1..OBJECTS {
        blobs.delete(format!("m{i:03}")).await?;
    }
    eventually("the deletions", async || anyhow::Ok(count().await? == 1)).await?;
    eventually("the memory to be released", async || heap::now().saturating_sub(empty) < one_copy / 10)
        .await?;
    Ok(())
}
