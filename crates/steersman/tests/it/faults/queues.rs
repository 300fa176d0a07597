use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use parking_lot::Mutex;
use steersman::Patch;
use steersman_test::eventually;
use tokio::sync::Semaphore;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn create_widgets(f: &Fixture, prefix: &str, count: usize) -> Result<Vec<Obj<Widget>>> {
    let creates = stream::iter(0..count).map(|i| f.other.create(f.widget(&format!("{prefix}{i}"))));
    Ok(creates.buffer_unordered(16).try_collect().await?)
}

#[tokio::test]
async fn status_write_beats_backoff() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        if widget.name() == "marker" {
            return note(widget, cx).await;
        }
        cx.edit_status(&widget, |status| status.count += 1).await?;
        cx.state().add("attempt");
        anyhow::bail!("it never works")
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let controller =
        Controller::new("beats-backoff", kind::<Widget>(), reconcile).backoff(HOUR, HOUR).concurrency(1);
    let _manager = f.run(controller.state(notes.clone())).await?;
    let marker = f.other.create(f.widget("marker")).await?;
    // A later event of the same watch shows that the attempt's own has come and gone.
    let attempts = async |expected: usize| {
        eventually("an attempt", async || notes.count("attempt") >= expected).await?;
        for _ in 0..2 {
            let seen = notes.count("marker");
            touch(&f.other, &marker).await?;
            eventually("the marker", async || notes.count("marker") > seen).await?;
        }
        assert_eq!(notes.count("attempt"), expected);
        anyhow::Ok(())
    };
    f.other.create(f.widget("w")).await?;
    attempts(1).await?;
    f.other.of(kind::<Widget>()).patch("w", Patch::Merge(json!({"spec": {"size": 1}}))).await?;
    attempts(2).await?;
    f.other
        .of(kind::<Widget>())
        .subresource("w", "status")
        .patch::<Dynamic>(Patch::Merge(json!({"status": null})))
        .await?;
    attempts(3).await
}

#[tokio::test]
async fn server_defaults_diff_loop() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        cx.apply_owned(&widget, deployment(widget.child("web"))).await?;
        note(widget, cx).await
    }
    let (f, notes) = (Fixture::new().await?, Notes::default());
    f.other.create(f.widget("w")).await?;
    let controller = || {
        Controller::new("defaults", kind::<Widget>(), reconcile)
            .owns(kind::<Deployment>())
            .resync(Duration::from_millis(50))
    };
    for _restart in 0..2 {
        notes.clear();
        let manager = f.run(controller().state(notes.clone())).await?;
        eventually("several passes", async || notes.all().len() > 5).await?;
        manager.stop().await?;
    }
    assert_eq!(f.proxy.writes().len(), 1);

    let _manager = f.run(controller().resync(HOUR).state(notes)).await?;
    let drift =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "drifted"}]}}}});
    let web = f.other.of(kind::<Deployment>().view::<Dynamic>());
    web.patch("w-web", Patch::Strategic(drift)).await?;
    eventually("the repair", async || {
        anyhow::Ok(web.get("w-web").await?["spec"]["template"]["spec"]["containers"][0]["image"] == "app:1")
    })
    .await?;
    Ok(())
}

/// Each reconcile waits for a permit, so the test decides how far the queue gets.
async fn gated(widget: Obj<Widget>, cx: Ctx<(Notes, Arc<Semaphore>)>) -> Result<Action> {
    let (notes, gate) = cx.state();
    gate.acquire().await?.forget();
    notes.add(widget.name());
    Ok(if widget.name().starts_with("busy") { Action::RequeueAfter(Duration::ZERO) } else { Action::Done })
}

async fn until_cached(f: &Fixture, name: &str) -> Result {
    eventually("the event", async || f.client.get_opt::<Widget>(f.key(name)).await).await?;
    Ok(())
}

#[tokio::test]
async fn startup_storm() -> Result {
    let (f, notes, gate) = (Fixture::new().await?, Notes::default(), Arc::new(Semaphore::new(1)));
    create_widgets(&f, "settled", 200).await?;
    let _manager = f
        .run(
            Controller::new("storm", kind::<Widget>(), gated)
                .concurrency(1)
                .state((notes.clone(), gate.clone())),
        )
        .await?;
    notes.wait_for("settled").await?;
    f.other.create(f.widget("new")).await?;
    until_cached(&f, "new").await?;
    gate.add_permits(3);
    notes.wait_for("new").await
}

#[tokio::test]
async fn backlog_starved_by_priority() -> Result {
    let (f, notes, gate) = (Fixture::new().await?, Notes::default(), Arc::new(Semaphore::new(1)));
    create_widgets(&f, "waiting", 20).await?;
    let _manager = f
        .run(
            Controller::new("starved", kind::<Widget>(), gated)
                .concurrency(2)
                .state((notes.clone(), gate.clone())),
        )
        .await?;
    notes.wait_for("waiting").await?;
    for busy in create_widgets(&f, "busy", 10).await? {
        until_cached(&f, busy.name()).await?;
    }
    gate.add_permits(100);
    eventually("the backlog", async || notes.count("waiting") == 20).await?;
    assert!(notes.count("busy") > 40, "while fresh work had most turns");
    Ok(())
}

#[tokio::test]
async fn predicate_hides_lifecycle() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let widget = f.other.create(f.widget("w")).await?;
    let child = f.other.apply_owned(&widget, deployment(f.meta("child"))).await?;
    let controller = Controller::new("lifecycle", kind::<Widget>(), note)
        .filter(Predicate::generation_changed())
        .watches(Watch::owned(kind::<Deployment>()).filter(Predicate::generation_changed()))
        .on_gone(note_gone)
        .concurrency(1);
    let _manager = f.run(controller.state(notes.clone())).await?;
    notes.wait_for("reconciled w.").await?;
    watching(&f, "widgets").await?;

    notes.clear();
    touch(&f.other, &widget).await?;
    f.other.create(f.widget("marker")).await?;
    notes.wait_for("marker").await?;
    assert_eq!(notes.all(), ["reconciled marker."]);
    f.other.delete(&child).await?;
    notes.wait_for("reconciled w.").await?;

    notes.clear();
    let _held = f.proxy.on(|r| r.is_watch() && r.status == Some(200)).hold();
    f.other.delete(&widget).await?;
    f.other.create(f.widget("w")).await?;
    let _expired = expire(&f, "widgets", &f.namespace);
    notes.wait_for("reconciled w.").await?;
    assert_eq!(notes.all(), ["gone w.", "reconciled w."]);
    Ok(())
}

#[tokio::test]
async fn mapper_error_loses_event() -> Result {
    let (f, notes, broken) = (Fixture::new().await?, Notes::default(), Arc::new(AtomicBool::new(true)));
    let (is_broken, tries) = (broken.clone(), notes.clone());
    let users = Watch::mapped_async(kind::<Secret>(), move |secret: Obj<Secret>, client: Client| {
        let fails = secret.name() == "flaky" && is_broken.load(Ordering::SeqCst);
        tries.add(format!("mapping {}", secret.name()));
        async move {
            anyhow::ensure!(!fails, "the lookup failed");
            Ok([client.get::<Widget>(&secret).await?.key()])
        }
    });
    for name in ["flaky", "fine"] {
        f.other.create(f.widget(name)).await?;
    }
    let _manager =
        f.run(Controller::new("mapper", kind::<Widget>(), note).watches(users).state(notes.clone())).await?;
    eventually("the first passes", async || notes.count("reconciled") == 2).await?;
    notes.clear();
    for name in ["flaky", "fine"] {
        f.other.create(Secret { metadata: f.meta(name), ..Default::default() }).await?;
    }
    notes.wait_for("reconciled fine.").await?;
    notes.wait_for("mapping flaky").await?;
    assert_eq!(notes.count("reconciled flaky."), 0);
    broken.store(false, Ordering::SeqCst);
    notes.wait_for("reconciled flaky.").await
}

#[tokio::test(flavor = "multi_thread")]
async fn queue_wedges() -> Result {
    #[derive(Default)]
    struct Record {
        running: HashSet<Key>,
        overlaps: usize,
        most: usize,
        saw_children: HashSet<Key>,
    }
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Arc<Mutex<Record>>>) -> Result<Action> {
        {
            let mut record = cx.state().lock();
            record.overlaps += usize::from(!record.running.insert(widget.key()));
            record.most = record.most.max(record.running.len());
        }
        tokio::task::yield_now().await;
        let children = cx.list::<ConfigMap>(Query::children(&widget)).await?.len();
        let mut record = cx.state().lock();
        record.running.remove(&widget.key());
        record.saw_children.extend((children == 3).then(|| widget.key()));
        Ok(Action::RequeueAfter(if widget.name() == "w0" {
            Duration::MAX
        } else {
            Duration::from_millis(fastrand::u64(..200))
        }))
    }
    let (f, record) = (Fixture::new().await?, Arc::<Mutex<Record>>::default());
    let controller =
        Controller::new("wedges", kind::<Widget>(), reconcile).owns(kind::<ConfigMap>()).concurrency(5);
    let manager = f.run(controller.state(record.clone())).await?;
    let widgets = create_widgets(&f, "w", 150).await?;
    let children = widgets.iter().flat_map(|w| {
        ["a", "b", "c"].map(|suffix| (w, ConfigMap { metadata: w.child(suffix), ..Default::default() }))
    });
    stream::iter(children)
        .map(|(widget, child)| f.other.apply_owned(widget, child))
        .buffer_unordered(16)
        .try_collect::<Vec<_>>()
        .await?;
    eventually("every key", async || record.lock().saw_children.len() == 150).await?;
    manager.stop().await?;
    let record = record.lock();
    assert!(
        record.overlaps == 0 && record.running.is_empty() && record.most <= 5,
        "{} {}",
        record.overlaps,
        record.most
    );
    Ok(())
}

#[tokio::test]
async fn a_stuck_or_panicking_reconcile_harms_only_itself() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx<Notes>) -> Result<Action> {
        match widget.name() {
            "stuck" => {
                cx.cancelled().await;
                cx.state().add("told to stop");
                std::future::pending().await
            }
            "panics" => panic!("on purpose"),
            "hopeless" => {
                Err(anyhow::Error::from(steersman::terminal("the spec is wrong")).context("while checking"))
            }
            _ => note(widget, cx).await,
        }
    }
    let (logs, _guard) = Notes::of_logs();
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let controller = Controller::new("harm", kind::<Widget>(), reconcile)
        .concurrency(1)
        .timeout(Duration::from_millis(100));
    let _manager = f.run(controller.state(notes.clone())).await?;
    for name in ["hopeless", "stuck", "panics", "fine"] {
        f.other.create(f.widget(name)).await?;
    }
    notes.wait_for("reconciled fine.").await?;
    let logged = |name: &str, what: &str| {
        logs.all().iter().filter(|l| l.contains(&format!("name=\"{name}\"")) && l.contains(what)).count()
    };
    eventually("retries", async || logged("stuck", "timed out") > 1 && logged("panics", "on purpose") > 1)
        .await?;
    assert_eq!(logged("hopeless", "while checking: the spec is wrong"), 1);
    assert!(notes.count("told to stop") > 0);
    Ok(())
}

#[tokio::test]
async fn a_key_that_keeps_waking_itself_is_slowed_and_explained() -> Result {
    async fn reconcile(widget: Obj<Widget>, cx: Ctx) -> Result<Action> {
        cx.edit_status(&widget, |status| status.count += 1).await?;
        Ok(Action::Done)
    }
    let (logs, _guard) = Notes::of_logs();
    let f = Fixture::new().await?;
    let _manager = f.run(Controller::new("echo", kind::<Widget>(), reconcile)).await?;
    f.other.create(f.widget("w")).await?;
    logs.wait_for(&format!("edit status Widget {}/w .status.count", f.namespace)).await?;
    eventually("slower passes", async || f.proxy.writes().len() >= 68).await?;
    let writes = f.proxy.writes();
    assert!(writes[67].started - writes[66].started >= Duration::from_millis(800));
    Ok(())
}
