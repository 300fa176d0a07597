use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use steersman::prelude::*;
use steersman_test::eventually;

use super::*;

#[tokio::test]
async fn stale_create_duplicates() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        for _ in cx.list::<ConfigMap>(Query::children(&widget)).await?.len()..3 {
            let mut metadata = widget.child("");
            metadata.generate_name = metadata.name.take();
            widget.control(&mut metadata)?;
            cx.create(ConfigMap { metadata, ..Default::default() }).await?;
        }
        cx.state().add(format!("{} at {}.", widget.name(), widget.spec.size));
        Ok(Action::Done)
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let _manager = f
        .run(
            Controller::new("stale-create", kind::<Widget>(), reconcile)
                .owns(kind::<ConfigMap>())
                .state(notes.clone()),
        )
        .await?;
    let _held = f.proxy.on(|r| r.is_watch() && r.resource() == "configmaps").hold();
    let mut parent = f.other.create(f.widget("parent")).await?;
    for size in 1..=2 {
        parent = f.other.edit(&parent, |w| w.spec.size = size).await?;
        notes.wait_for(&format!("parent at {size}.")).await?;
    }
    assert_eq!(f.proxy.writes().len(), 3);
    f.other.create(f.widget("another")).await?;
    notes.wait_for("another at 0.").await?;
    assert_eq!(f.other.list::<ConfigMap>(Query::all()).await?.len(), 6);
    Ok(())
}

#[tokio::test]
async fn stale_own_update_or_delete() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        let children = cx.list::<ConfigMap>(Query::namespace(widget.namespace())).await?;
        if widget.status.is_some() {
            cx.state().add(format!(
                "then {:?}",
                children.iter().map(|c| (c.name(), c.is_deleting())).collect::<Vec<_>>()
            ));
            return Ok(Action::Done);
        }
        cx.state().add("action");
        cx.edit_status(&widget, |status| status.count = 1).await?;
        cx.edit_status(&widget, |status| status.count += 1).await?;
        for child in &children {
            cx.delete(child).await?;
        }
        Ok(Action::RequeueAfter(Duration::ZERO))
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let mut guarded = f.config_map("guarded", "x");
    guarded.metadata.finalizers = Some(vec!["example.com/keep".into()]);
    f.other.create(guarded).await?;
    f.other.create(f.config_map("plain", "x")).await?;
    f.other.create(f.widget("w")).await?;
    let _held = f.proxy.on(|r| r.is_watch()).hold();
    let _manager = f
        .run(
            Controller::new("stale-own", kind::<Widget>(), reconcile)
                .reads(kind::<ConfigMap>())
                .state(notes.clone()),
        )
        .await?;
    notes.wait_for("then").await?;
    assert_eq!(notes.all()[..2], ["action", r#"then [("guarded", true)]"#]);
    assert!(f.proxy.writes().iter().all(|write| write.status == Some(200)));
    assert_eq!(f.other.get::<Widget>("w").await?.status.as_ref().unwrap().count, 2);
    Ok(())
}

#[tokio::test]
async fn filtered_cache_blind_spot() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        let maps = cx.of(kind::<ConfigMap>());
        for (suffix, labels) in [("labelled", pairs([("ours", "yes")])), ("never", None)] {
            let child = ConfigMap { metadata: widget.child(suffix), ..Default::default() };
            let own =
                |map: &mut ConfigMap| (map.metadata.labels, _) = (labels, widget.control(&mut map.metadata));
            let (child, _) = maps.create_or_edit(child, own).await?;
            assert_eq!(maps.get(&child).await?.resource_version(), child.resource_version());
        }
        note(widget, cx).await
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let children = kind::<ConfigMap>().labels("ours".parse()?);
    let _manager = f
        .run(Controller::new("blind-spot", kind::<Widget>(), reconcile).owns(children).state(notes.clone()))
        .await?;
    f.other.create(f.widget("w")).await?;
    notes.wait_for("reconciled w.").await?;
    f.other.edit(&f.other.get::<ConfigMap>("w-labelled").await?, |map| map.metadata.labels = None).await?;
    eventually("the label", async || {
        anyhow::Ok(f.other.get::<ConfigMap>("w-labelled").await?.label("ours").is_some())
    })
    .await?;
    assert_eq!(
        f.proxy.writes().iter().map(|write| write.method.as_str()).collect::<Vec<_>>(),
        ["POST", "POST", "PATCH"]
    );
    Ok(())
}

#[tokio::test]
async fn two_views_of_one_kind() -> Result {
    async fn reconcile(trigger: Obj<Metadata>, cx: Ctx<Notes>) -> Result<Action> {
        let full = cx.get::<ConfigMap>(&trigger).await?;
        let versions =
            [full.resource_version(), trigger.resource_version()].map(|v| v.parse::<u64>().unwrap());
        cx.state().add(format!(
            "{} fresh={}",
            full.data.as_ref().unwrap()["value"],
            versions[0] >= versions[1]
        ));
        Ok(Action::Done)
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let map = f.other.create(f.config_map("a", "first")).await?;
    let manager = f
        .run(Controller::new("two-views", kind::<ConfigMap>().view(), reconcile).state(notes.clone()))
        .await?;
    watching(&f, "configmaps").await?;
    let map = f.other.edit(&map, |map| map.data = pairs([("value", "second")])).await?;
    notes.wait_for("second fresh=true").await?;
    let watches = || {
        f.proxy
            .open_watches("configmaps")
            .iter()
            .map(|w| w.accept.contains("PartialObjectMetadata"))
            .collect::<Vec<_>>()
    };
    assert_eq!(watches(), [true]);

    // A second user widens the same watch, and from then on the first reads from it too.
    let wide = Notes::default();
    manager.spawn(Controller::new("two-views-full", kind::<ConfigMap>(), note).state(wide.clone())).await?;
    wide.wait_for("reconciled a.").await?;
    eventually("one full watch", async || watches() == [false]).await?;
    f.proxy.clear();
    f.other.edit(&map, |map| map.data = pairs([("value", "third")])).await?;
    notes.wait_for("third fresh=true").await?;
    assert_eq!((notes.count("fresh=false"), f.proxy.matching(|r| r.is_get()).len()), (0, 0));
    Ok(())
}
