//! What wakes a controller, beyond the named failures.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use steersman::{Clock, Index, Namespaces};
use steersman_test::eventually;

use super::*;

#[tokio::test]
async fn what_was_read_wakes_the_reader_and_nothing_else_does() -> Result {
    const BY_VALUE: Index<ConfigMap> =
        Index::new("value", |map| map.data.iter().flat_map(|d| d.values().cloned()).collect());
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        let (here, wanted) = (Query::namespace(widget.namespace()), &widget.spec.color);
        let found = match widget.name() {
            "get" => cx.get_opt::<ConfigMap>(widget.sibling(wanted)).await?.into_iter().count(),
            "label" => cx.list::<ConfigMap>(here.label("color", wanted)).await?.len(),
            "index" => cx.list::<ConfigMap>(here.index(BY_VALUE, wanted)).await?.len(),
            _ => cx.untracked().list::<ConfigMap>(here).await?.len(),
        };
        cx.state().add(format!("{} {wanted} {found}", widget.name()));
        Ok(Action::Done)
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    for name in ["get", "label", "index", "untracked"] {
        f.other.create(Widget::new(name, WidgetSpec { size: 0, color: "red".into() })).await?;
    }
    let controller =
        Controller::new("reads", kind::<Widget>(), reconcile).reads(kind::<ConfigMap>()).concurrency(1);
    let _manager = f.run(controller.state(notes.clone())).await?;
    eventually("the first passes", async || notes.all().len() == 4).await?;
    notes.clear();
    let wakes = async |only: &str| {
        notes.wait_for(only).await?;
        assert_eq!(notes.all(), [only]);
        notes.clear();
        anyhow::Ok(())
    };

    let other = f.other.create(f.config_map("other", "blue")).await?;
    let red = f.other.create(f.config_map("red", "blue")).await?;
    wakes("get red 1").await?;
    let other = f.other.edit(&other, |map| map.metadata.labels = pairs([("color", "red")])).await?;
    wakes("label red 1").await?;
    let other = f.other.edit(&other, |map| map.metadata.labels = None).await?;
    wakes("label red 0").await?;
    let other = f.other.edit(&other, |map| map.data = pairs([("value", "red")])).await?;
    wakes("index red 1").await?;

    f.other.edit(&f.other.get::<Widget>("get").await?, |w| w.spec.color = "green".into()).await?;
    wakes("get green 0").await?;
    f.other.delete(&red).await?;
    f.other.delete(&other).await?;
    wakes("index red 0").await
}

#[tokio::test]
async fn a_mapping_sees_the_old_object_and_the_new() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let by_label = Watch::mapped(kind::<ConfigMap>(), |map: &Obj<ConfigMap>| {
        assert_ne!(map.name(), "breaks-the-mapping");
        map.label("group").map(str::to_owned)
    });
    let (sender, keys) = futures::channel::mpsc::unbounded();
    let reconcile = |key: String, cx: Ctx<Notes>| async move {
        cx.state().add(format!("key {key}."));
        anyhow::Ok(Action::Done)
    };
    let controller = Controller::keyed("keyed", reconcile)
        .watches(by_label)
        .source(keys)
        .timer(Duration::from_millis(20), "tick".into());
    let _manager = f.run(controller.state(notes.clone())).await?;
    f.other.create(f.config_map("breaks-the-mapping", "x")).await?;
    let mut map = f.config_map("m", "x");
    map.metadata.labels = pairs([("group", "old")]);
    let map = f.other.create(map).await?;
    notes.wait_for("key old.").await?;
    f.other.edit(&map, |map| map.metadata.labels = pairs([("group", "new")])).await?;
    sender.unbounded_send("sent".to_owned())?;
    eventually("each key", async || {
        [("old", 2), ("new", 1), ("sent", 1), ("tick", 3)].iter().all(|(k, n)| notes.count(k) >= *n)
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn watches_come_and_go_while_running() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        cx.watch(Watch::owned("ConfigMap.v1".parse::<Kind>()?))?;
        note(widget, cx).await
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let manager = f.run(Controller::new("growing", kind::<Widget>(), reconcile).state(notes.clone())).await?;
    let running = &manager.controllers()[0];
    running.watch(Watch::owned(kind::<Secret>())).await?;
    let widget = f.other.create(f.widget("w")).await?;
    watching(&f, "configmaps").await?;
    for (passes, kind) in [(2, "ConfigMap.v1"), (3, "Secret.v1")] {
        f.other
            .of(kind.parse::<Kind>()?)
            .apply_owned(&widget, json!({"metadata": {"name": "child"}}).into())
            .await?;
        eventually(kind, async || notes.all().len() == passes).await?;
    }
    assert!(running.unwatch(&kind::<Secret>()) && !running.unwatch(&kind::<Widget>()));
    eventually("the watch to close", async || f.proxy.open_watches("secrets").is_empty()).await?;
    assert_eq!(f.proxy.matching(|r| r.is_watch() && r.resource() == "configmaps").len(), 1);
    assert!(running.watch(Watch::mapped(kind::<Secret>(), |_: &Obj<Secret>| [7u8])).await.is_err());
    Ok(())
}

#[tokio::test]
async fn leaving_the_selector_is_not_a_deletion() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let ours = kind::<Widget>().labels("!foreign".parse()?);
    let _manager = f
        .run(Controller::new("leaving", ours, note).on_gone(note_gone).concurrency(1).state(notes.clone()))
        .await?;
    let (leaves, goes) = (f.other.create(f.widget("leaves")).await?, f.other.create(f.widget("goes")).await?);
    notes.wait_for("reconciled goes.").await?;
    f.other.edit(&leaves, |w| w.metadata.labels = pairs([("foreign", "")])).await?;
    f.other.delete(&goes).await?;
    notes.wait_for("gone goes.").await?;
    assert_eq!(notes.count("gone leaves."), 0);
    Ok(())
}

#[tokio::test]
async fn a_test_controls_the_time() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        cx.state().add(format!("{} size {}", &cx.now().to_string()[..13], widget.spec.size));
        Ok(Action::RequeueAfter(Duration::from_secs(86_400)))
    }
    let (f, notes, clock) =
        (Fixture::new().await?, Notes::default(), Clock::starting_at("2001-02-03T04:00:00Z".parse()?));
    let mut widget = f.other.create(f.widget("w")).await?;
    let controller = Controller::new("time", kind::<Widget>(), reconcile)
        .debounce(Duration::from_secs(3600))
        .resync(Duration::ZERO);
    let builder = Manager::builder("test", f.client.clone())
        .namespaces(Namespaces::named([&f.namespace]))
        .clock(clock.clone());
    let _manager = builder.controller(controller.state(notes.clone())).start().await?;
    notes.wait_for("2001-02-03T04 size 0").await?;
    clock.advance(Duration::from_secs(86_400));
    notes.wait_for("2001-02-04T04 size 0").await?;

    for size in 1..=3 {
        widget = f.other.edit(&widget, |w| w.spec.size = size).await?;
    }
    eventually("the burst", async || anyhow::Ok(f.client.get::<Widget>(&widget).await?.spec.size == 3))
        .await?;
    clock.advance(Duration::from_secs(3600));
    notes.wait_for("2001-02-04T05 size 3").await?;
    assert_eq!(notes.all().len(), 3, "the burst made one pass");
    Ok(())
}

#[tokio::test]
async fn narrow_and_wide_declarations_share_one_watch() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let narrow =
        Controller::new("narrow", kind::<ConfigMap>().labels("ours".parse()?).view::<Metadata>(), note);
    let namespaces = Namespaces::named([&f.namespace]);
    let builder = Manager::builder("test", f.client.clone()).namespaces(namespaces);
    let _manager = builder.controller(narrow.reads(kind::<ConfigMap>()).state(notes.clone())).start().await?;
    f.other.create(f.config_map("theirs", "x")).await?;
    let mut ours = f.config_map("ours", "x");
    ours.metadata.labels = pairs([("ours", "")]);
    f.other.create(ours).await?;
    notes.wait_for("reconciled ours.").await?;
    watching(&f, "configmaps").await?;
    assert_eq!((notes.count("theirs"), f.proxy.matching(|r| r.resource() == "configmaps").len()), (0, 2));
    Ok(())
}

#[tokio::test]
async fn a_keyed_controller_forgets_the_keys_of_deleted_objects() -> Result {
    async fn reconcile(key: Key, cx: Ctx<Notes>) -> Result<Action> {
        cx.state().add(format!("{} {}", key.name(), cx.get_opt::<ConfigMap>(&key).await?.is_some()));
        Ok(Action::Done)
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let own = Watch::mapped(kind::<ConfigMap>(), |map: &Obj<ConfigMap>| {
        map.label("skip").is_none().then(|| map.key())
    });
    let _manager = f
        .run(Controller::keyed("forgets", reconcile).watches(own).concurrency(1).state(notes.clone()))
        .await?;
    let map = f.other.create(f.config_map("m", "x")).await?;
    notes.wait_for("m true").await?;
    f.other.delete(&map).await?;
    notes.wait_for("m false").await?;

    // Only a dependency that had been kept would wake the key now.
    notes.clear();
    let mut again = f.config_map("m", "x");
    again.metadata.labels = pairs([("skip", "")]);
    f.other.create(again).await?;
    f.other.create(f.config_map("marker", "x")).await?;
    notes.wait_for("marker").await?;
    assert_eq!(notes.all(), ["marker true"]);
    Ok(())
}
