use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use serde_json::json;
use steersman::{Patch, Reason, prelude::*};
use steersman_test::eventually;

use crate::support::*;

#[tokio::test]
async fn an_apply_is_skipped_only_when_values_and_ownership_both_match() -> Result {
    let f = Fixture::new().await?;
    let ports = |ports: &[i32]| -> Service {
        let ports: Vec<_> =
            ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
        serde_json::from_value(
            json!({"metadata": f.meta("web"), "spec": {"clusterIP": "None", "ports": ports}}),
        )
        .unwrap()
    };
    // Each apply is by a new client, so that only the object can tell it to skip.
    let sends = async |service: Service| {
        let client = Client::new(f.proxy.config())?.namespaced(&f.namespace).field_manager("ours");
        let _cached = client.of(kind::<Service>()).cache().await?;
        f.proxy.clear();
        client.apply(service).await?;
        anyhow::Ok(f.proxy.writes().len())
    };
    f.other.apply(ports(&[80, 81])).await?;
    assert_eq!(sends(ports(&[80, 81])).await?, 1, "the values match, but are someone else's");
    assert_eq!(sends(ports(&[80, 81])).await?, 0);
    f.other.apply(ports(&[79])).await?;
    assert_eq!(sends(ports(&[80, 81])).await?, 0, "someone else's items do not count");
    assert_eq!(sends(ports(&[81, 80])).await?, 1, "the order does");
    assert_eq!(sends(ports(&[81])).await?, 1, "and so does an item that is given up");
    assert_eq!(sends(ports(&[81])).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_body_that_the_server_rewrites_is_sent_once() -> Result {
    let f = Fixture::new().await?;
    let client = f.client.namespaced(&f.namespace);
    let _cached = client.of(kind::<Deployment>()).cache().await?;
    let mut web = serde_json::to_value(deployment(f.meta("web")))?;
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "1000m"}});
    for _ in 0..3 {
        client.apply::<Deployment>(serde_json::from_value(web.clone())?).await?;
    }
    assert_eq!(f.proxy.writes().len(), 1);
    Ok(())
}

#[tokio::test]
async fn conflicts_between_managers_need_force() -> Result {
    let f = Fixture::new().await?;
    f.other.apply(f.config_map("a", "theirs")).await?;
    assert_eq!(f.client.apply(f.config_map("a", "ours")).await.unwrap_err().reason(), Reason::FieldConflict);
    assert_eq!(f.client.force().apply(f.config_map("a", "ours")).await?.data, pairs([("value", "ours")]));
    Ok(())
}

#[tokio::test]
async fn apply_owned_takes_only_what_is_its_own_even_on_a_stale_cache() -> Result {
    let f = Fixture::new().await?;
    let client = f.client.namespaced(&f.namespace);
    let (owner, rival) = (client.create(f.widget("owner")).await?, client.create(f.widget("rival")).await?);
    let _cached = client.of(kind::<ConfigMap>()).cache().await?;
    let _held = f.proxy.on(|request| request.is_watch()).hold();
    f.other.create(f.config_map("users", "precious")).await?;

    let apply = async |client: &Client, owner| client.apply_owned(owner, f.config_map("users", "ours")).await;
    assert_eq!(apply(&client, &owner).await.unwrap_err().reason(), Reason::Conflict);
    assert_eq!(apply(&client, &owner).await.unwrap_err().reason(), Reason::NotOwned);
    assert_eq!(f.other.get::<ConfigMap>("users").await?.data, pairs([("value", "precious")]));

    let adopted = apply(&client.adopt(), &owner).await?;
    assert!(adopted.is_controlled_by(&owner) && adopted.data == pairs([("value", "ours")]));
    let refused = apply(&client.adopt(), &rival).await.unwrap_err();
    assert!(refused.to_string().contains("controlled by Widget owner"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn the_fields_of_a_predecessor_are_taken_over() -> Result {
    let f = Fixture::new().await?;
    let old = ConfigMap { data: pairs([("value", "old"), ("obsolete", "1")]), ..f.config_map("a", "") };
    let made = f.other.field_manager("manager").create(old).await?;
    f.other.patch(&made, Patch::Merge(json!({"data": {"users": "1"}}))).await?;

    let successor = f.client.field_manager("new").succeeding(["manager"]);
    assert_eq!(
        successor.apply(f.config_map("a", "new")).await?.data,
        pairs([("value", "new"), ("users", "1")])
    );
    let stored = f.other.of(kind::<ConfigMap>().managed_fields()).get("a").await?;
    let managers: Vec<_> =
        stored.metadata.managed_fields.iter().flatten().flat_map(|e| e.manager.as_deref()).collect();
    assert_eq!(managers, ["new", "other"]);
    Ok(())
}

#[tokio::test]
async fn a_status_is_applied_through_its_subresource() -> Result {
    let f = Fixture::new().await?;
    let client = f.client.namespaced(&f.namespace);
    let _cached = client.of(kind::<Widget>()).cache().await?;
    let widget = client.create(f.widget("a")).await?;
    for _ in 0..2 {
        let widget = client.get::<Widget>(&widget).await?;
        client.subresource(&widget, "status").apply(Dynamic(json!({"status": {"count": 3}}))).await?;
    }
    assert_eq!(client.get::<Widget>("a").await?.status.as_ref().map(|status| status.count), Some(3));
    assert_eq!(f.proxy.writes().len(), 2);
    Ok(())
}

#[tokio::test]
async fn pruning_deletes_only_what_was_applied_and_no_longer_is() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx) -> steersman::Result<Action> {
        for i in 0..widget.spec.size {
            cx.apply_owned(
                &widget,
                ConfigMap { metadata: widget.child(&i.to_string()), ..Default::default() },
            )
            .await?;
        }
        cx.of(kind::<ConfigMap>()).prune(&widget).await?;
        Ok(Action::Done)
    }
    let f = Fixture::new().await?;
    let widget = f
        .other
        .create(Widget { spec: WidgetSpec { size: 3, ..Default::default() }, ..f.widget("w") })
        .await?;
    f.other.apply_owned(&widget, f.config_map("w-by-another", "x")).await?;
    let _manager =
        f.run(Controller::new("prune", kind::<Widget>(), reconcile).owns(kind::<ConfigMap>())).await?;
    let children = async |wanted: &[&str]| {
        let are_there = async || {
            anyhow::Ok(
                f.other
                    .list::<ConfigMap>(Query::all())
                    .await?
                    .iter()
                    .map(Obj::name)
                    .eq(wanted.iter().copied()),
            )
        };
        eventually(format!("the children {wanted:?}"), are_there).await
    };
    children(&["w-0", "w-1", "w-2", "w-by-another"]).await?;
    f.other.edit(&widget, |w| w.spec.size = 1).await?;
    children(&["w-0", "w-by-another"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_child_in_another_namespace_is_owned_by_annotation() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx) -> steersman::Result<Action> {
        let mut child = ConfigMap { metadata: widget.child("far"), ..Default::default() };
        child.metadata.namespace = Some(widget.spec.color.clone());
        assert_eq!(cx.apply_owned(&widget, child.clone()).await.unwrap_err().reason(), Reason::Usage);
        cx.by_annotation().apply_owned(&widget, child).await?;
        Ok(Action::Done)
    }
    let f = Fixture::new().await?;
    let far = f.plane.namespace("far").await?;
    let widget =
        f.other.create(Widget { spec: WidgetSpec { size: 0, color: far.clone() }, ..f.widget("w") }).await?;
    let children = kind::<ConfigMap>().namespaces(steersman::Namespaces::named([&far]));
    let _manager = f.run(Controller::new("far", kind::<Widget>(), reconcile).owns(children)).await?;
    let admin = Client::new(f.plane.config())?;
    let child = async || {
        admin.list::<ConfigMap>(Query::all().owned_by(&widget)).await.map(|all| all.into_iter().next())
    };
    admin.delete(&eventually("the child", child).await?).await?;
    assert!(eventually("the child again", child).await?.is_controlled_by(&widget));
    Ok(())
}
