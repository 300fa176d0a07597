use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::ConfigMap};
use steersman::{Patch, Reason};
use steersman_test::eventually;
use tokio::sync::Barrier;

use super::*;

#[tokio::test]
async fn typed_update_drops_fields() -> Result {
    #[derive(Serialize, Deserialize)]
    struct Old {
        metadata: kube::core::ObjectMeta,
        spec: Spec,
    }
    #[derive(Serialize, Deserialize)]
    struct Spec {
        items: Vec<Item>,
    }
    #[derive(Serialize, Deserialize)]
    struct Item {
        name: String,
    }
    let f = Fixture::new().await?;
    let crd = open_crd("Crate", &f.namespace);
    f.plane.install_crds([crd.clone()]).await?;
    let (a, b) = (json!({"name": "a", "newer": 9007199254740993u64}), json!({"name": "b", "newer": 0.1}));
    let spec = json!({"items": [a, b], "newer": {"big": 9007199254740993u64}});
    let stored =
        f.other.of(kind_of(&crd)).create(json!({"metadata": {"name": "c"}, "spec": spec}).into()).await?;

    let labelled =
        f.client.edit(&stored.view::<Old>()?, |old| old.metadata.labels = pairs([("a", "b")])).await?;
    assert_eq!(labelled.view::<Dynamic>()?["spec"], spec);
    let shuffle = |old: &mut Old| {
        old.spec.items.reverse();
        old.spec.items.insert(1, Item { name: "new".into() });
    };
    f.client.edit(&labelled, shuffle).await?;
    let now = f.other.of(kind_of(&crd)).get("c").await?;
    assert_eq!(now["spec"], json!({"items": [b, {"name": "new"}, a], "newer": spec["newer"]}));
    Ok(())
}

#[tokio::test]
async fn apply_claims_zero_values() -> Result {
    let f = Fixture::new().await?;
    let mut theirs = serde_json::to_value(deployment(f.meta("db")))?;
    theirs["kind"] = "StatefulSet".into();
    f.other.create::<StatefulSet>(serde_json::from_value(theirs)?).await?;
    let spec = k8s_openapi::api::apps::v1::StatefulSetSpec { replicas: Some(0), ..Default::default() };
    f.client
        .field_manager("ours")
        .force()
        .apply(StatefulSet { metadata: f.meta("db"), spec, ..Default::default() })
        .await?;
    assert_eq!(f.proxy.writes()[0].json()["spec"], json!({"replicas": 0}));
    let stored = f.other.of(kind::<StatefulSet>().view::<Dynamic>().managed_fields()).get("db").await?;
    let ours = stored["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["manager"] == "ours");
    assert_eq!(ours.unwrap()["fieldsV1"], json!({"f:spec": {"f:replicas": {}}}));
    Ok(())
}

#[tokio::test]
async fn write_hits_wrong_incarnation() -> Result {
    type State = (Notes, std::sync::Arc<Barrier>);
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<State>) -> Result<Action> {
        let (notes, pause) = cx.state();
        if widget.spec.color == "replacement" {
            return Ok(Action::Done);
        }
        pause.wait().await;
        pause.wait().await;
        let (widgets, size) = (cx.of(kind::<Widget>()), json!({"spec": {"size": 9}}));
        let status = || Dynamic(json!({"status": {"count": 9}}));
        let outcomes = [
            cx.namespaced(widget.namespace())
                .force()
                .apply(Widget::new(widget.name(), WidgetSpec::default()))
                .await
                .map(drop),
            cx.edit(&widget, |w| w.spec.size = 9).await.map(drop),
            cx.edit_status(&widget, |status| status.count = 9).await.map(drop),
            cx.subresource(&widget, "status").apply(status()).await.map(drop),
            cx.subresource(&widget, "status").patch::<Dynamic>(Patch::Merge(status().0)).await.map(drop),
            widgets.patch(&widget, Patch::Merge(size)).await.map(drop),
            cx.patch(&widget, Patch::Json(json!([{"op": "add", "path": "/spec/size", "value": 9}])))
                .await
                .map(drop),
        ];
        let deleted = widgets.delete(&widget).await.map_err(|error| error.reason());
        let refused = outcomes
            .iter()
            .all(|o| o.as_ref().is_err_and(|e| matches!(e.reason(), Reason::Conflict | Reason::NotFound)));
        notes.add(format!("{} refused={refused} {deleted:?} {outcomes:?}", widget.name()));
        Ok(Action::Done)
    }
    let (f, notes, pause) = (Fixture::new().await?, Notes::default(), std::sync::Arc::new(Barrier::new(2)));
    let _manager = f
        .run(
            Controller::new("incarnation", kind::<Widget>(), reconcile).state((notes.clone(), pause.clone())),
        )
        .await?;
    for (name, outcome) in [("deleted", "Ok(Absent)"), ("replaced", "Err(Conflict)")] {
        let widget = f.other.create(f.widget(name)).await?;
        pause.wait().await;
        f.other.delete(&widget).await?;
        let mut replacement = None;
        if name == "replaced" {
            replacement = Some(
                f.other
                    .create(Widget::new(name, WidgetSpec { size: 1, color: "replacement".into() }))
                    .await?,
            );
        }
        pause.wait().await;
        notes.wait_for(&format!("{name} refused=true {outcome}")).await?;
        let now = f.other.get_opt::<Widget>(name).await?;
        assert_eq!(now.as_ref().map(Obj::resource_version), replacement.as_ref().map(Obj::resource_version));
    }
    Ok(())
}

#[tokio::test]
async fn finalizer_list_race() -> Result {
    async fn reconcile(map: Obj<ConfigMap>, cx: Ctx<(Notes, &'static str)>) -> Result<Action> {
        let (notes, finalizer) = cx.state();
        notes.add(format!("reconciled guarded={}", map.has_finalizer(finalizer)));
        Ok(Action::Done)
    }
    async fn clean_up(_: Obj<ConfigMap>, cx: Ctx<(Notes, &'static str)>) -> Result<Action> {
        cx.state().0.add(format!("cleaned {}", cx.state().1));
        Ok(Action::Done)
    }
    let (logs, _guard) = Notes::of_logs();
    let (mut f, notes) = (Fixture::new().await?, Notes::default());
    let mut managers = Vec::new();
    for finalizer in ["example.com/a", "example.com/b"] {
        f.client = Client::new(f.proxy.config())?;
        let controller =
            Controller::new("race", kind::<ConfigMap>(), reconcile).finalizer(finalizer, clean_up);
        managers.push(f.run(controller.state((notes.clone(), finalizer))).await?);
    }
    // Holding the writes makes both start from the same copy.
    let hang = || f.proxy.on(|r| r.is_write()).hang();
    let (held, mut map) = (hang(), f.config_map("m", "x"));
    map.metadata.finalizers = Some(vec!["example.com/users".into()]);
    let map = f.other.create(map).await?;
    eventually("both writes", async || held.hits() == 2).await?;
    drop(held);
    let finalizers = async || {
        let mut all = f.other.get::<ConfigMap>("m").await?.metadata.finalizers.clone().unwrap_or_default();
        all.sort();
        anyhow::Ok(all.join(" "))
    };
    eventually("both finalizers", async || {
        anyhow::Ok(finalizers().await? == "example.com/a example.com/b example.com/users")
    })
    .await?;

    let held = hang();
    f.other.delete(&map).await?;
    eventually("both writes", async || held.hits() == 2).await?;
    drop(held);
    eventually("only the user's", async || anyhow::Ok(finalizers().await? == "example.com/users")).await?;
    assert_eq!(f.proxy.writes().iter().filter(|write| write.status == Some(409)).count(), 2);
    assert_eq!((notes.count("guarded=false"), logs.count("ERROR"), logs.count("WARN")), (0, 0, 0));
    assert!(notes.count("cleaned example.com/a") > 0 && notes.count("cleaned example.com/b") > 0);
    Ok(())
}
