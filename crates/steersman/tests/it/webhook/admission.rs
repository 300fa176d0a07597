//! Defaulters and validators behind the real server.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, Secret};
use kube::core::Status;
use serde_json::json;
use steersman::{Namespaces, Patch, Reason, prelude::*, webhook::Operation};
use steersman_test::{WebhookHost, eventually};

use super::{configure, is_stamped, serve, stamp};
use crate::support::{Fixture, Notes, Result, Widget, pairs};

#[tokio::test]
async fn a_defaulter_changes_a_pod_through_a_small_view() -> Result {
    #[derive(Serialize, Deserialize)]
    struct View {
        spec: Spec,
    }
    #[derive(Serialize, Deserialize)]
    struct Spec {
        containers: Vec<Named>,
    }
    #[derive(Serialize, Deserialize)]
    struct Named {
        name: String,
        image: String,
    }
    async fn inject(mut pod: View, cx: Admission<String>) -> Result<View> {
        pod.spec.containers[0].image += ":pinned";
        pod.spec.containers.insert(0, Named { name: "proxy".into(), image: cx.state().clone() });
        Ok(pod)
    }
    let f = Fixture::new().await?;
    let webhook = Webhook::defaulting(kind::<Pod>().view(), inject).state("mesh".into());
    let _running = serve(&f, Operator::new("mesh").webhook(webhook)).await?;

    let app = json!({"name": "app", "image": "shop", "args": ["--fast"]});
    let pod = serde_json::from_value::<Pod>(json!({"metadata": f.meta("a"), "spec": {"containers": [app]}}))?;
    let pod = f.other.create(pod).await?;
    let brief = |c: &Container| json!([c.name, c.image, c.args]);
    let containers: Vec<_> = pod.spec.as_ref().unwrap().containers.iter().map(brief).collect();
    assert_eq!(containers, [json!(["proxy", "mesh", null]), json!(["app", "shop:pinned", ["--fast"]])]);
    Ok(())
}

#[tokio::test]
async fn a_validator_sees_the_request_and_refuses_by_field() -> Result {
    async fn validate(widget: Widget, cx: Admission<Notes>) -> Result {
        let (old, user) = (cx.old::<Widget>()?.map(|old| old.spec.size), cx.user().username.clone().unwrap());
        let (operation, size, dry) = (cx.operation(), widget.spec.size, cx.is_dry_run());
        cx.state().add(format!(
            "{operation:?} {} {old:?} {size} {user} {dry} {}",
            cx.name(),
            cx.options()["kind"]
        ));
        match &*widget.spec.color {
            "red" => anyhow::bail!("red is out"),
            "gone" => cx.deny(Status::failure("sold out", "Gone").with_code(410)),
            "odd" => {
                cx.invalid("spec.color", "must be a colour");
                cx.invalid("spec.size", "must be even");
            }
            _ => {}
        }
        Ok(())
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let all = [Operation::Create, Operation::Update, Operation::Delete];
    let webhook = Webhook::validating(kind::<Widget>(), validate).operations(all).state(notes.clone());
    let _running = serve(&f, Operator::new("judge").webhook(webhook)).await?;
    let client = Client::new(f.plane.user("kim", &["system:masters"])?)?;

    client.dry_run().create(f.widget("a")).await?;
    let widget = client.create(f.widget("a")).await?;
    let widget = client.edit(&widget, |widget| widget.spec.size = 2).await?;
    client.delete(&widget).await?;
    let expected = [
        r#"Create a None 0 kim true "CreateOptions""#,
        r#"Create a None 0 kim false "CreateOptions""#,
        r#"Update a Some(0) 2 kim false "UpdateOptions""#,
        r#"Delete a Some(2) 2 kim false "DeleteOptions""#,
    ];
    // The server first tries a write on what its own cache holds, so there can be more calls.
    assert!(expected.iter().all(|call| notes.count(call) > 0), "{:#?}", notes.all());

    let refusal = async |color: &str| {
        let mut widget = f.widget("b");
        widget.spec.color = color.into();
        client.create(widget).await.unwrap_err().status().unwrap().clone()
    };
    let red = refusal("red").await;
    assert!(red.code == 403 && red.message.ends_with("denied the request: red is out"), "{red:?}");
    assert_eq!(refusal("gone").await.code, 410);
    let odd = refusal("odd").await;
    assert!(odd.code == 422 && odd.message.contains("spec.size: must be even"), "{odd:?}");
    let fields: Vec<_> = odd.details.unwrap().causes.into_iter().map(|cause| cause.field).collect();
    assert_eq!(fields, ["spec.color", "spec.size"]);
    Ok(())
}

#[tokio::test]
async fn warnings_reach_the_sender_of_a_run_time_kind() -> Result {
    async fn validate(widget: Dynamic, cx: Admission) -> Result {
        cx.warn("size is\ndeprecated");
        anyhow::ensure!(widget["spec"]["size"] == 1, "wrong size");
        Ok(())
    }
    let f = Fixture::new().await?;
    let webhook = Webhook::validating("Widget.v1.test.example.com".parse()?, validate).plural("widgets");
    let _running = serve(&f, Operator::new("warn").webhook(webhook)).await?;
    for (size, code) in [(1, 201), (2, 403)] {
        let mut widget = f.widget(&format!("w{size}"));
        widget.spec.size = size;
        let path = format!("/apis/test.example.com/v1/namespaces/{}/widgets", f.namespace);
        let request = http::Request::post(path).header("content-type", "application/json");
        let response = f.other.kube().send(request.body(serde_json::to_vec(&widget)?.into())?).await?;
        assert_eq!(response.status(), code);
        assert!(response.headers()["warning"].to_str()?.contains("size is deprecated"));
    }
    Ok(())
}

#[tokio::test]
async fn failures_refuse_unless_they_are_ignored() -> Result {
    async fn validate(map: ConfigMap, cx: Admission) -> Result {
        match &*map.data.unwrap()["value"] {
            "panics" => panic!("a secret detail"),
            "hangs" => std::future::pending().await,
            "misses" => _ = cx.get::<Secret>((cx.namespace(), "absent")).await?,
            "denies" => anyhow::bail!("no"),
            _ => {}
        }
        Ok(())
    }
    let webhook = || Webhook::validating(kind::<ConfigMap>(), validate).timeout(Duration::from_secs(3));
    let (strict, lax) = (Fixture::new().await?, Fixture::new().await?);
    let _strict = serve(&strict, Operator::new("strict").webhook(webhook())).await?;
    let _lax = serve(&lax, Operator::new("lax").webhook(webhook().ignore_failures())).await?;
    // On a busy machine, the server's own timeout can come first.
    for (value, said) in [("panics", "panicked"), ("hangs", "took longer|deadline"), ("misses", "absent")] {
        let create = async |f: &Fixture| f.other.create(f.config_map(value, value)).await;
        let (refused, allowed) = tokio::join!(create(&strict), create(&lax));
        let error = refused.unwrap_err();
        assert!(matches!(error.reason(), Reason::Server | Reason::Timeout), "{error:?}");
        assert!(said.split('|').any(|said| error.to_string().contains(said)), "{error}");
        assert!(!error.to_string().contains("secret detail"));
        allowed?;
    }
    assert_eq!(
        lax.other.create(lax.config_map("d", "denies")).await.unwrap_err().reason(),
        Reason::Forbidden
    );
    strict.other.create(strict.config_map("fine", "")).await?;
    assert!(super::metric("controller_runtime_webhook_panics_total") >= 2.0);
    Ok(())
}

#[tokio::test]
async fn a_handler_reads_the_cache_and_writes_nothing_in_a_dry_run() -> Result {
    async fn record(widget: Widget, cx: Admission) -> Result {
        let mut copy = (*cx.get::<ConfigMap>((cx.namespace(), "template")).await?).clone();
        copy.metadata = widget.metadata;
        (copy.metadata.uid, copy.metadata.generation) = (None, None);
        cx.create(copy).await?;
        Ok(())
    }
    let f = Fixture::new().await?;
    f.other.create(f.config_map("template", "x")).await?;
    let webhook = Webhook::validating(kind::<Widget>(), record).reads(kind::<ConfigMap>());
    let _running = serve(&f, Operator::new("record").webhook(webhook)).await?;
    eventually("the watch", async || !f.proxy.open_watches("configmaps").is_empty()).await?;
    f.proxy.clear();
    f.other.dry_run().create(f.widget("dry")).await?;
    f.other.create(f.widget("wet")).await?;
    assert!(f.other.get_opt::<ConfigMap>(f.key("dry")).await?.is_none());
    f.other.get::<ConfigMap>(f.key("wet")).await?;
    assert!(f.proxy.matching(|request| request.path.ends_with("/template")).is_empty());
    Ok(())
}

#[tokio::test]
async fn selectors_conditions_and_subresources_narrow_the_requests() -> Result {
    async fn refuse(_: Dynamic, _: Admission) -> Result {
        anyhow::bail!("refused")
    }
    let f = Fixture::new().await?;
    let maps = kind::<ConfigMap>().labels("checked".parse()?).view();
    let operator = Operator::new("narrow")
        .webhook(Webhook::validating(maps, refuse).only_if("named", "object.metadata.name != 'exempt'"))
        .webhook(Webhook::validating(kind::<Widget>().view(), refuse).subresource("status"));
    let _running = serve(&f, operator).await?;
    for (name, label, allowed) in [("a", "other", true), ("exempt", "checked", true), ("b", "checked", false)]
    {
        let mut map = f.config_map(name, "");
        map.metadata.labels = pairs([(label, "")]);
        assert_eq!(f.other.create(map).await.is_ok(), allowed, "{name}");
    }
    let widget = f
        .other
        .patch(&f.other.create(f.widget("a")).await?, Patch::Merge(json!({"spec": {"size": 1}})))
        .await?;
    let error = f.other.edit_status(&widget, |status| status.count = 1).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Forbidden);
    Ok(())
}

#[tokio::test]
async fn an_operator_that_is_down_does_not_block_its_own_namespace() -> Result {
    let (own, other, host) = (Fixture::new().await?, Fixture::new().await?, WebhookHost::new()?);
    let operator = Operator::new("down").webhook(Webhook::defaulting(kind::<ConfigMap>(), stamp));
    let mut site = host.site(&operator, &own.namespace);
    site.namespace = own.namespace.clone();
    site.namespaces = Some(Namespaces::named([&own.namespace, &other.namespace]));
    own.plane.install_webhooks(&operator, &site).await?;
    own.other.create(own.config_map("a", "")).await?;
    assert_eq!(other.other.create(other.config_map("a", "")).await.unwrap_err().reason(), Reason::Server);
    Ok(())
}

#[tokio::test]
async fn manifests_that_name_a_service_are_pointed_at_the_test() -> Result {
    let (f, host, folder) = (Fixture::new().await?, WebhookHost::new()?, tempfile::tempdir()?);
    let operator = Operator::new("filed").webhook(Webhook::defaulting(kind::<ConfigMap>(), stamp));
    let mut site = operator.webhook_site(&format!("{}-system", f.namespace));
    site.namespaces = Some(Namespaces::named([&f.namespace]));
    let configuration = operator.webhook_configurations(&site)?.mutating;
    std::fs::write(folder.path().join("manifests.json"), serde_json::to_vec(&configuration)?)?;
    f.plane.install_webhook_files(folder.path(), &host).await?;
    let _manager = configure(operator, &f.client, &host, &[])?.start().await?;
    is_stamped(&f).await
}
