use k8s_openapi::api::{
    apps::v1::Deployment,
    authentication::v1::{TokenRequest, TokenReview},
    autoscaling::v1::Scale,
    core::v1::{ConfigMap, Namespace, Pod, Secret, ServiceAccount},
    policy::v1::Eviction,
};
use serde_json::{Value, json};
use steersman::{Deleted, Outcome, Patch, Propagation, Reason, Validation, prelude::*};

use crate::support::*;

#[tokio::test]
async fn edits_send_the_difference_and_nothing_without_one() -> Result {
    let f = Fixture::new().await?;
    let widget = f.client.create(f.widget("a")).await?;
    f.proxy.clear();
    let same = f.client.edit(&widget, |w| w.spec.size = 0).await?;
    let bigger = f.client.edit(&same, |w| w.spec.size = 2).await?;
    let bodies: Vec<_> = f.proxy.writes().iter().map(|write| write.json()).collect();
    assert_eq!(
        bodies,
        [json!({"metadata": {"resourceVersion": widget.resource_version()}, "spec": {"size": 2}})]
    );

    assert_eq!(f.client.edit(&widget, |w| w.spec.size = 3).await.unwrap_err().reason(), Reason::Conflict);
    let renamed = f.client.edit(&bigger, |w| w.metadata.name = Some("b".into())).await;
    assert_eq!(renamed.unwrap_err().reason(), Reason::Usage);

    let ready = f.client.edit_status(&bigger, |s| s.conditions.set("Ready", true, "Fine")).await?;
    assert_eq!(ready.status.as_ref().unwrap().conditions[0].observed_generation, Some(2));
    f.proxy.clear();
    let ready = f.client.edit_status(&ready, |s| s.conditions.set("Ready", true, "Fine")).await?;
    assert_eq!(f.proxy.writes().len(), 0);

    let both = f.client.edit(&ready, |w| (w.spec.size, w.status.as_mut().unwrap().count) = (4, 5)).await?;
    assert_eq!((both.spec.size, both.status.as_ref().unwrap().count), (4, 5));
    Ok(())
}

#[tokio::test]
async fn the_status_is_written_whether_or_not_it_is_a_subresource_just_now() -> Result {
    let f = Fixture::new().await?;
    let mut crd = open_crd("Lever", &f.namespace);
    let with_status = crd.spec.versions[0].subresources.take();
    f.plane.install_crds([crd.clone()]).await?;
    let levers = f.client.of(kind_of(&crd));
    let mut lever = levers.create(json!({"metadata": f.meta("a")}).into()).await?;
    for (step, subresources) in [None, with_status, None].into_iter().enumerate() {
        let expected = subresources.is_some();
        crd.spec.versions[0].subresources = subresources;
        f.plane.install_crds([crd.clone()]).await?;
        let kube = f.other.kube();
        let (listed, served) =
            (lever.gvk().api_version(), f.other.of(kind_of(&crd)).subresource("a", "status"));
        steersman_test::eventually("the CRD to change", async || {
            let listed = kube.list_api_group_resources(&listed).await?.resources.len() == 2;
            anyhow::Ok(listed == expected && served.get::<Value>().await.is_ok() == expected)
        })
        .await?;
        lever = f.client.edit_status(&lever, |status| *status = json!({"step": step})).await?;
        assert_eq!(lever["status"]["step"], step);
    }
    Ok(())
}

#[tokio::test]
async fn every_patch_type_and_update() -> Result {
    let f = Fixture::new().await?;
    let first = f.client.create(f.config_map("a", "x")).await?;
    f.client.patch(&first, Patch::Merge(json!({"data": {"merge": "1"}}))).await?;
    f.client.patch(&first, Patch::Strategic(json!({"data": {"strategic": "2"}}))).await?;
    let add = Patch::Json(json!([{"op": "add", "path": "/data/json", "value": "3"}]));
    let patched = f.client.patch(&first, add.clone()).await?;
    assert_eq!(patched.data, pairs([("value", "x"), ("merge", "1"), ("strategic", "2"), ("json", "3")]));
    assert_eq!(f.client.if_unchanged().patch(&first, add).await.unwrap_err().reason(), Reason::Conflict);

    let maps = f.client.of(kind::<ConfigMap>());
    assert_eq!(maps.update((*first).clone()).await.unwrap_err().reason(), Reason::Conflict);
    assert!(maps.update(ConfigMap { data: None, ..(*patched).clone() }).await?.data.is_none());
    assert_eq!(maps.create(f.config_map("a", "y")).await.unwrap_err().reason(), Reason::AlreadyExists);
    assert_eq!(maps.create(f.config_map("Not Valid", "y")).await.unwrap_err().reason(), Reason::Invalid);
    assert_eq!(
        maps.create(f.config_map("big", &"x".repeat(4 << 20))).await.unwrap_err().reason(),
        Reason::TooLarge
    );
    Ok(())
}

#[tokio::test]
async fn dry_runs_change_neither_the_server_nor_the_cache() -> Result {
    let f = Fixture::new().await?;
    let client = f.client.namespaced(&f.namespace);
    let maps = client.of(kind::<ConfigMap>());
    let _cached = maps.cache().await?;
    let kept = client.create(f.config_map("kept", "x")).await?;
    let dry = client.dry_run();
    assert_eq!(dry.create(f.config_map("new", "x")).await?.name(), "new");
    assert_eq!(dry.edit(&kept, |map| map.data = None).await?.data, None);
    dry.force().apply(f.config_map("kept", "y")).await?;
    assert_eq!(dry.delete(&kept).await?, Deleted::Now);
    dry.of(kind::<ConfigMap>()).delete_all(Query::all()).await?;
    for client in [&client, &f.other] {
        let all = client.list::<ConfigMap>(Query::all()).await?;
        assert_eq!(all.iter().map(Obj::resource_version).collect::<Vec<_>>(), [kept.resource_version()]);
    }
    Ok(())
}

#[tokio::test]
async fn unknown_fields_are_refused_or_warned_of() -> Result {
    let (logs, _guard) = Notes::of_logs();
    let f = Fixture::new().await?;
    let misspelt = || Dynamic(json!({"metadata": f.meta("a"), "spec": {"colour": "red"}}));
    let widgets = |client: Client| client.of(kind::<Widget>().view::<Dynamic>());
    let error = widgets(f.client.field_validation(Validation::Strict)).create(misspelt()).await.unwrap_err();
    assert!(error.to_string().contains("spec.colour"), "{error}");
    widgets(f.client.clone()).create(misspelt()).await?;
    assert_eq!(logs.count(r#"unknown field \"spec.colour\""#), 1, "{:#?}", logs.all());
    Ok(())
}

#[tokio::test]
async fn deletes() -> Result {
    let f = Fixture::new().await?;
    let client = f.client.namespaced(&f.namespace);
    let maps = client.of(kind::<ConfigMap>());
    let _cached = maps.cache().await?;
    let _held = f.proxy.on(|request| request.is_watch()).hold();
    let a = client.create(f.config_map("a", "x")).await?;
    client.edit(&a, |map| map.data = None).await?;
    assert_eq!(client.if_unchanged().delete(&a).await.unwrap_err().reason(), Reason::Conflict);
    assert_eq!(client.propagation(Propagation::Foreground).delete(&a).await?, Deleted::Pending);
    let going = maps.get("a").await?;
    assert!(going.is_deleting() && going.has_finalizer("foregroundDeletion"));
    client.edit(&going, |map| map.metadata.finalizers = None).await?;
    assert!(maps.get_opt("a").await?.is_none());
    assert_eq!(maps.delete("a").await?, Deleted::Absent);

    for (name, doomed) in [("b", "yes"), ("c", "no"), ("d", "yes")] {
        let mut map = f.config_map(name, "x");
        map.metadata.labels = pairs([("doomed", doomed)]);
        client.create(map).await?;
    }
    maps.delete_all(Query::all().label("doomed", "no such, value")).await?;
    maps.delete_all(Query::all().label("doomed", "yes")).await?;
    assert_eq!(maps.list(Query::all()).await?.iter().map(Obj::name).collect::<Vec<_>>(), ["c"]);
    assert_eq!(
        f.client.of(kind::<ConfigMap>()).delete_all(Query::all()).await.unwrap_err().reason(),
        Reason::Usage
    );

    let namespace = client.get::<Namespace>(&f.plane.namespace("doomed").await?).await?;
    assert_eq!(client.delete(&namespace).await?, Deleted::Pending);
    Ok(())
}

#[tokio::test]
async fn subresources() -> Result {
    let f = Fixture::new().await?;
    let web = f.client.create::<Deployment>(deployment(f.meta("web"))).await?;
    let scale = f.client.subresource(&web, "scale");
    assert_eq!(
        scale.patch::<Scale>(Patch::Merge(json!({"spec": {"replicas": 3}}))).await?.spec.unwrap().replicas,
        Some(3)
    );
    let mut current: Scale = scale.get().await?;
    current.spec.as_mut().unwrap().replicas = Some(4);
    scale.update::<Scale>(current).await?;
    let web = f.client.get::<Deployment>(&web).await?;
    assert_eq!(web.spec.replicas, Some(4));
    let web = f.client.edit_status(&web, |status| status.replicas = Some(2)).await?;
    assert_eq!(web.status.as_ref().unwrap().replicas, Some(2));

    let account = f.client.create(ServiceAccount { metadata: f.meta("robot"), ..Default::default() }).await?;
    let issued: TokenRequest =
        f.client.subresource(&account, "token").create(TokenRequest::default()).await?;
    let review: TokenReview =
        serde_json::from_value(json!({"spec": {"token": issued.status.unwrap().token}}))?;
    assert_eq!(f.client.create(review).await?.status.as_ref().unwrap().authenticated, Some(true));

    let pod =
        || Pod { metadata: f.meta("p"), spec: deployment(f.meta("p")).spec.template.spec, status: None };
    let first = f.client.create(pod()).await?;
    f.client.subresource(&first, "eviction").create::<Value>(Eviction::default()).await?;
    let second = f.client.create(pod()).await?;
    let stale = f.client.subresource(&first, "eviction").create::<Value>(Eviction::default()).await;
    assert_eq!(stale.unwrap_err().reason(), Reason::Conflict);
    assert_eq!(f.client.delete(&second).await?, Deleted::Now);
    Ok(())
}

#[tokio::test]
async fn create_or_edit_says_what_it_did() -> Result {
    let f = Fixture::new().await?;
    let widgets = f.client.of(kind::<Widget>());
    for (size, expected) in [(1, Outcome::Created), (1, Outcome::Unchanged), (2, Outcome::Updated)] {
        let change = |w: &mut Widget| (w.spec.size, w.status.get_or_insert_default().count) = (size, size);
        let (widget, outcome) = widgets.create_or_edit(f.widget("a"), change).await?;
        assert_eq!(
            (outcome, widget.spec.size, widget.status.as_ref().unwrap().count),
            (expected, size, size)
        );
    }
    Ok(())
}

#[tokio::test]
async fn owner_references_are_validated() -> Result {
    let f = Fixture::new().await?;
    let (a, b) = (f.client.create(f.widget("a")).await?, f.client.create(f.widget("b")).await?);
    let mut child = f.meta("child");
    a.control(&mut child)?;
    a.control(&mut child)?;
    assert_eq!(b.control(&mut child).unwrap_err().reason(), Reason::NotOwned);
    b.own(&mut child)?;
    let references = child.owner_references.clone().unwrap();
    let roles: Vec<_> = references.iter().map(|r| (&*r.name, r.controller, r.block_owner_deletion)).collect();
    assert_eq!(roles, [("a", Some(true), Some(true)), ("b", None, None)]);
    assert!(a.disown(&mut child) && !a.disown(&mut child));
    child.namespace = Some("elsewhere".into());
    assert_eq!(a.control(&mut child).unwrap_err().reason(), Reason::Usage);
    Ok(())
}

#[tokio::test]
async fn errors_never_quote_a_secret() -> Result {
    let (logs, _guard) = Notes::of_logs();
    let f = Fixture::new().await?;
    let secret =
        Secret { metadata: f.meta("s"), string_data: pairs([("password", "hunter2")]), ..Default::default() };
    let secret = f.client.create(secret).await?;
    #[derive(Deserialize)]
    struct Numbers {
        #[serde(rename = "data")]
        _data: std::collections::BTreeMap<String, u8>,
    }
    let errors = [
        f.client.patch(&secret, Patch::Merge(json!({"data": {"other": 5}}))).await.unwrap_err(),
        f.client
            .patch(&secret, Patch::Strategic(json!({"stringData": {"x": ["hunter2"]}})))
            .await
            .unwrap_err(),
        secret.view::<Numbers>().unwrap_err(),
    ];
    let told = format!(
        "{secret:?} {errors:?} {:?} {:?}",
        errors.iter().map(|e| e.status()).collect::<Vec<_>>(),
        logs.all()
    );
    assert!(!told.contains("hunter2") && !told.contains("aHVudGVyMg"), "{told}");
    assert!(told.contains("data.password"), "{told}");
    Ok(())
}
