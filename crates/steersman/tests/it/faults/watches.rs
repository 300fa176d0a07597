use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::CustomResourceExt;
use steersman::{Listing, Namespaces, Patch, Reason};
use steersman_test::{ControlPlane, Proxy, Wait, eventually};

use super::*;

#[tokio::test]
async fn get_hangs_on_forbidden() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        let secret = cx.get_opt::<Secret>(widget.sibling("s")).await?;
        let listed = cx.list::<Secret>(Query::namespace(widget.namespace())).await.map(|all| all.len());
        cx.state().add(format!(
            "got {} listed {:?}",
            secret.is_some(),
            listed.as_ref().map_err(ToString::to_string)
        ));
        Ok(Action::Done)
    }
    let (logs, _guard) = Notes::of_logs();
    let (mut f, notes) = (Fixture::new().await?, Notes::default());
    let user = f.namespace.clone();
    grant(&f, &user, &f.namespace, "widgets", &["list", "watch"]).await?;
    grant(&f, &user, &f.namespace, "secrets", &["get"]).await?;
    f.client = Client::new(f.plane.user(&user, &[])?)?;
    f.other.create(Secret { metadata: f.meta("s"), ..Default::default() }).await?;
    f.other.create(f.widget("w")).await?;
    let _manager = f
        .run(
            Controller::new("forbidden", kind::<Widget>(), reconcile)
                .reads(kind::<Secret>())
                .state(notes.clone()),
        )
        .await?;
    notes
        .wait_for(&format!(
            "got true listed Err(\"cannot list Secret in {}: secrets is forbidden",
            f.namespace
        ))
        .await?;
    logs.wait_for(&format!("cannot watch Secret.v1 in namespace {}: secrets is forbidden", f.namespace))
        .await?;

    grant(&f, &user, &f.namespace, "secrets", &["get", "list", "watch"]).await?;
    f.other.create(Secret { metadata: f.meta("t"), ..Default::default() }).await?;
    notes.wait_for("got true listed Ok(2)").await
}

#[tokio::test]
async fn crd_arrives_late() -> Result {
    let (logs, _guard) = Notes::of_logs();
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let crds = [open_crd("First", &f.namespace), open_crd("Second", &f.namespace)];
    let widgets = Controller::new("on-time", kind::<Widget>(), note).owns(kind_of(&crds[1]));
    let manager = f.run(widgets.state(notes.clone())).await?;
    for crd in &crds {
        let everywhere = kind_of(crd).namespaces(Namespaces::all());
        manager.spawn(Controller::new(&crd.spec.names.plural, everywhere, note).state(notes.clone())).await?;
    }
    f.other.create(f.widget("w")).await?;
    notes.wait_for("reconciled w.").await?;
    logs.wait_for(&format!("the server does not serve {}", kind_of(&crds[0]))).await?;

    let arrive = async |crd: &CustomResourceDefinition, name: &str| {
        f.plane.install_crds([crd.clone()]).await?;
        eventually("a create", async || {
            f.other.of(kind_of(crd)).create(json!({"metadata": {"name": name}}).into()).await.ok()
        })
        .await?;
        notes.wait_for(&format!("reconciled {name}.")).await
    };
    arrive(&crds[0], "in-a-new-group").await?;
    arrive(&crds[1], "in-a-known-group").await?;

    let definitions = f.other.of(kind::<CustomResourceDefinition>());
    definitions.delete(crds[0].metadata.name.clone().unwrap()).await?;
    let listed = async || {
        f.client.of(kind_of(&crds[0])).list(Query::all()).await.map_err(|error| error.reason()).err()
    };
    eventually("the kind to go", async || listed().await == Some(Reason::UnknownKind)).await?;
    arrive(&crds[0], "after-a-reinstall").await
}

#[tokio::test]
async fn stopped_controller_leaks() -> Result {
    if !heap::is_alone("faults::watches::stopped_controller_leaks")? {
        return Ok(());
    }
    let (f, steady) = (Fixture::new().await?, Notes::default());
    let widget = f.other.create(f.widget("w")).await?;
    let manager = f.run(Controller::new("steady", kind::<Widget>(), note).state(steady.clone())).await?;
    let mut levels = Vec::new();
    for _ in 0..100 {
        let notes = Notes::default();
        let controller = Controller::new("passing", kind::<Widget>(), note).owns(kind::<ConfigMap>());
        let running = manager.spawn(controller.state(notes.clone())).await?;
        notes.wait_for("reconciled w.").await?;
        running.stop().await;
        drop(running);
        eventually("its own watch to close", async || {
            f.proxy.matching(|r| r.open && r.resource() == "configmaps").is_empty()
        })
        .await?;
        f.proxy.clear();
        levels.push((heap::now(), tokio::runtime::Handle::current().metrics().num_alive_tasks()));
    }
    let least = |range: &[(usize, usize)]| {
        (range.iter().map(|l| l.0).min().unwrap(), range.iter().map(|l| l.1).min().unwrap())
    };
    // HTTP/2 remembers the last 50 streams that it reset, so the level rises until then.
    let (early, late) = (least(&levels[55..65]), least(&levels[90..]));
    assert!(
        late.0 < early.0 + 30_000 && late.1 <= early.1 + 2,
        "bytes and tasks went from {early:?} to {late:?}"
    );

    steady.clear();
    touch(&f.other, &widget).await?;
    steady.wait_for("reconciled w.").await?;
    let twin = manager.spawn(Controller::new("steady", kind::<Widget>(), note).state(steady)).await;
    assert!(twin.is_err_and(|error| error.to_string().contains("is running already")));
    Ok(())
}

#[tokio::test]
async fn namespace_set_changes() -> Result {
    let (mut f, notes) = (Fixture::new().await?, Notes::default());
    let (admin, user) = (Client::new(f.plane.config())?, f.namespace.clone());
    f.proxy = Proxy::start(f.plane.user(&user, &[])?).await?;
    let mut all = Vec::new();
    for name in ["a", "b", "c"] {
        let namespace = f.plane.namespace(name).await?;
        grant(&f, &user, &namespace, "widgets", &["list", "watch"]).await?;
        admin.namespaced(&namespace).create(Widget::new(name, WidgetSpec::default())).await?;
        all.push(namespace);
    }
    let (client, set) = (Client::new(f.proxy.config())?, Namespaces::named(&all[..2]));
    let controller =
        Controller::new("namespaces", kind::<Widget>(), note).on_gone(note_gone).state(notes.clone());
    let _manager = Manager::builder("test", client.clone())
        .namespaces(set.clone())
        .controller(controller)
        .start()
        .await?;
    notes.wait_for("reconciled a.").await?;
    notes.wait_for("reconciled b.").await?;

    set.replace(Namespaces::named([&all[0], &all[2]]));
    notes.wait_for("reconciled c.").await?;
    let watched =
        || f.proxy.open_watches("widgets").iter().map(|w| w.namespace()[..1].to_owned()).collect::<Vec<_>>();
    eventually("a and c alone", async || watched() == ["a", "c"]).await?;
    let _expired = expire(&f, "widgets", &all[0]);
    eventually("a to relist", async || {
        watched() == ["c", "a"] && f.proxy.matching(|r| is_listing(r) && r.namespace() == all[0]).len() == 2
    })
    .await?;

    f.proxy.clear();
    let listed = client.of(kind::<Widget>().namespaces(set)).list(Query::all()).await?;
    assert_eq!(listed.iter().map(Obj::name).collect::<Vec<_>>(), ["a", "c"]);
    assert_eq!((f.proxy.matching(is_listing).len(), notes.count("gone")), (0, 0));
    Ok(())
}

#[tokio::test]
async fn namespaces_are_chosen_by_label() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let chosen = Namespaces::labelled(format!("chosen={}", f.namespace).parse()?);
    let _manager = f
        .run(
            Controller::new("labelled", kind::<Widget>().namespaces(chosen), note)
                .on_gone(note_gone)
                .state(notes.clone()),
        )
        .await?;
    f.other.create(f.widget("w")).await?;
    assert!(f.proxy.open_watches("widgets").is_empty());
    let label = async |value| {
        f.other
            .of(kind::<Namespace>())
            .patch(&f.namespace, Patch::Merge(json!({"metadata": {"labels": {"chosen": value}}})))
            .await
    };
    label(Some(&f.namespace)).await?;
    notes.wait_for("reconciled w.").await?;
    watching(&f, "widgets").await?;
    label(None).await?;
    eventually("the watch to close", async || f.proxy.open_watches("widgets").is_empty()).await?;
    assert_eq!(notes.all(), ["reconciled w."]);
    Ok(())
}

#[tokio::test]
async fn half_open_watch() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let _manager = f.run(Controller::new("half-open", kind::<Widget>(), note).state(notes.clone())).await?;
    watching(&f, "widgets").await?;
    f.proxy.silence();
    let silenced = Instant::now();
    f.other.create(f.widget("w")).await?;
    let live = f.client.live();
    let (read, woken) =
        tokio::join!(live.list::<ConfigMap>(Query::namespace(&f.namespace)), notes.wait_for("reconciled w."));
    (_, ()) = (read?, woken?);
    assert!(silenced.elapsed() < Duration::from_secs(15), "{:?}", silenced.elapsed());
    Ok(())
}

#[tokio::test]
async fn delete_missed_in_gap() -> Result {
    let (plane, notes) = (ControlPlane::start().await?, Notes::default());
    plane.install_crds([Widget::crd()]).await?;
    let (proxy, other) =
        (Proxy::start(plane.config()).await?, Client::new(plane.config())?.namespaced("default"));
    let child =
        |name: &str| serde_json::from_value::<ConfigMap>(json!({"metadata": {"name": name}})).unwrap();
    for name in ["deleted", "recreated", "untouched"] {
        other
            .apply_owned(&other.create(Widget::new(name, WidgetSpec::default())).await?, child(name))
            .await?;
    }
    let controller =
        Controller::new("gap", kind::<Widget>(), note).owns(kind::<ConfigMap>()).state(notes.clone());
    let _manager =
        Manager::builder("test", Client::new(proxy.config())?).controller(controller).start().await?;
    eventually("the first passes", async || {
        notes.all().len() >= 3 && !proxy.open_watches("configmaps").is_empty()
    })
    .await?;

    let gap = proxy.on(|r| r.resource() == "configmaps").hang();
    proxy.on(|r| r.resource() == "configmaps").cut();
    other.of(kind::<ConfigMap>()).delete("deleted").await?;
    other.of(kind::<ConfigMap>()).delete("recreated").await?;
    other.create(child("recreated")).await?;
    plane.compact().await?;
    plane.stop_apiserver().await?;
    plane.start_apiserver().await?;
    notes.clear();
    proxy.clear();
    drop(gap);
    notes.wait_for("reconciled deleted.").await?;
    notes.wait_for("reconciled recreated.").await?;
    assert!(
        !proxy.matching(|r| is_listing(r) && r.resource() == "configmaps").is_empty(),
        "it took a relist"
    );
    assert_eq!(notes.count("untouched"), 0);
    Ok(())
}

#[tokio::test]
async fn slow_or_odd_paged_list() -> Result {
    let plane = ControlPlane::builder().apiserver_arg("--watch-cache=false").start().await?;
    plane.install_crds([Widget::crd()]).await?;
    let (proxy, other) =
        (Proxy::start(plane.config()).await?, Client::new(plane.config())?.namespaced("default"));
    let create = |i| other.create(Widget::new(&format!("w{i}"), WidgetSpec::default()));
    stream::iter(0..510).map(create).buffer_unordered(16).try_collect::<Vec<_>>().await?;
    let paged =
        || Client::new(proxy.config()).map(|client| client.of(kind::<Widget>().listing(Listing::Paged)));

    // The server itself ends a list of custom resources with an empty token.
    let widgets = paged()?;
    let _cached = widgets.cache().await?;
    assert_eq!((widgets.list(Query::all()).await?.len(), proxy.matching(is_listing).len()), (510, 2));

    proxy.clear();
    let (widgets, slow) = (paged()?, proxy.on(|r| r.param("continue").is_some()).hang());
    let compact = async {
        eventually("the second page", async || slow.hits() == 1).await?;
        create(510).await?;
        plane.compact().await?;
        drop(slow);
        anyhow::Ok(())
    };
    let (cached, compacted) = tokio::join!(widgets.cache(), compact);
    let (_cached, ()) = (cached?, compacted?);
    assert_eq!(widgets.list(Query::all()).await?.len(), 511);
    assert_eq!(
        proxy.matching(is_listing).iter().map(|r| r.status.unwrap()).collect::<Vec<_>>(),
        [200, 410, 200]
    );
    Ok(())
}

#[tokio::test]
async fn watch_refused_or_empty() -> Result {
    let (logs, _guard) = Notes::of_logs();
    let too_large = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 504, "reason": "Timeout",
        "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}});
    let cases = [(403, "no"), (429, "later"), (410, "old"), (504, &*format!("{too_large:#}")), (200, "")]
        .map(|(c, b)| (c, b.to_owned()));
    let run = async |(code, body): (u16, String)| {
        let (f, notes) = (Fixture::new().await?, Notes::default());
        let headers = if code == 429 { &[("retry-after", "1")][..] } else { &[] };
        let rule = f.proxy.on(|r| r.is_watch()).times(3).respond(code, headers, body);
        let _manager = f
            .run(Controller::new(&format!("refused-{code}"), kind::<Widget>(), note).state(notes.clone()))
            .await?;
        eventually("a real watch", async || {
            rule.hits() == 3 && f.proxy.matching(|r| r.is_watch()).len() == 4
        })
        .await?;
        f.other.create(f.widget("w")).await?;
        notes.wait_for("reconciled w.").await?;
        let watches = f.proxy.matching(|r| r.is_watch());
        let least = Duration::from_millis(if code == 429 { 1000 } else { 100 });
        assert!(watches.windows(2).all(|pair| pair[1].started - pair[0].started >= least), "{code} spins");
        assert_eq!(f.proxy.matching(is_listing).len() > 1, matches!(code, 403 | 410 | 504), "{code}");
        anyhow::Ok(())
    };
    futures::future::try_join_all(cases.map(run)).await?;
    for cause in
        ["no (HTTP 403)", "later (HTTP 429)", "old (HTTP 410)", "(HTTP 504)", "ended the watch at once"]
    {
        assert!(
            logs.all().iter().any(|line| line.contains("WARN") && line.contains(cause)),
            "{cause}: {:#?}",
            logs.all()
        );
    }
    Ok(())
}

#[tokio::test]
async fn poison_object() -> Result {
    #[derive(Deserialize)]
    struct Strict {
        #[serde(rename = "spec")]
        _spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        #[serde(rename = "color")]
        _color: Color,
    }
    #[derive(Deserialize)]
    enum Color {
        Red,
    }
    let (logs, _guard) = Notes::of_logs();
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let create = async |name: &str, color: &str| {
        f.other.create(Widget::new(name, WidgetSpec { size: 0, color: color.into() })).await
    };
    let (early, late) = (create("early", "Mauve").await?, create("late", "Red").await?);
    for i in 0..20 {
        create(&format!("good{i}"), "Red").await?;
    }
    let strict = kind::<Widget>().view::<Strict>();
    let controller = Controller::new("poison", strict.clone(), note)
        .on_gone(note_gone)
        .filter(Predicate::labels_changed());
    let _manager = f.run(controller.state(notes.clone())).await?;
    eventually("the good ones", async || notes.count("good") == 20 && notes.count("late") == 1).await?;
    logs.wait_for(&format!("Widget {}/early does not decode as Strict: spec.color", f.namespace)).await?;

    let late = f
        .other
        .edit(&late, |w| (w.spec.color, w.metadata.labels) = ("Taupe".into(), pairs([("a", "b")])))
        .await?;
    logs.wait_for("/late does not decode as Strict: spec.color").await?;
    let listed = f.client.of(strict).list(Query::namespace(&f.namespace)).await?;
    assert_eq!((listed.len(), listed.undecodable().len()), (20, 2));

    notes.clear();
    for bad in [early, late] {
        f.other.edit(&bad, |w| w.spec.color = "Red".into()).await?;
        notes.wait_for(&format!("reconciled {}.", bad.name())).await?;
    }
    assert_eq!(notes.count("gone"), 0);
    Ok(())
}

#[tokio::test]
async fn long_outage_retries() -> Result {
    let f = Fixture::new().await?;
    let scoped = |i| {
        f.client.namespaced(&f.namespace).of(kind::<ConfigMap>().field("metadata.name", &format!("m{i}")))
    };
    let _cached = futures::future::try_join_all((0..60).map(async |i| scoped(i).cache().await)).await?;
    eventually("every watch", async || f.proxy.open_watches("configmaps").len() == 60).await?;

    let outage = f.proxy.on(|_| true).fail(503, "ServiceUnavailable");
    f.proxy.cut();
    f.proxy.clear();
    let tries = |i| {
        f.proxy.matching(|r| {
            r.param("fieldSelector") == Some(format!("metadata.name=m{i}")) && r.status == Some(503)
        })
    };
    eventually("four retries of each", async || (0..60).all(|i| tries(i).len() >= 4)).await?;
    let mut fourth: Vec<_> = (0..60).map(|i| tries(i)[3].started).collect();
    fourth.sort();
    assert!(fourth[59] - fourth[0] > Duration::from_millis(300), "the retries are spread out");
    assert!(outage.hits() < 60 * 8, "and back off");

    f.other.create(f.config_map("m7", "x")).await?;
    drop(outage);
    let recovered =
        async || f.proxy.open_watches("configmaps").iter().filter(|w| w.status == Some(200)).count() == 60;
    Wait::up_to(Duration::from_secs(45)).until("every watch to recover", recovered).await?;
    eventually("the missed object", async || scoped(7).get_opt("m7").await).await?;
    Ok(())
}

#[tokio::test]
async fn a_server_restored_from_a_backup_is_listed_again() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    // To the client it then looks as if the server's versions had gone back. A watch from there just waits.
    let _future = f.proxy.on(is_listing).times(1).rewrite(|body| {
        let mut list: serde_json::Value = serde_json::from_slice(&body).unwrap();
        list["metadata"]["resourceVersion"] = "9000000000".into();
        list.to_string().into()
    });
    let _manager = f.run(Controller::new("restored", kind::<Widget>(), note).state(notes.clone())).await?;
    watching(&f, "widgets").await?;
    f.other.create(f.widget("w")).await?;
    f.proxy.cut();
    notes.wait_for("reconciled w.").await
}
