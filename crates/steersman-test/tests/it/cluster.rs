//! `TestCluster` and the helpers of a run.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Secret},
    rbac::v1::ClusterRole,
};
use steersman::{Reason, prelude::*};
use steersman_test::{ControlPlane, Run, TestCluster, condition, eventually, on_both};

use crate::site::{Site, SiteSpec, operator};

on_both!(
    publishes,
    the_operator_has_only_its_role,
    a_failed_wait_shows_the_object_its_events_and_its_reconciles,
    a_pass_that_writes_is_not_stable,
    runs_of_one_operator_do_not_meet,
    a_cluster_wide_run_sees_other_namespaces,
    webhooks_are_called_also_after_a_restart,
    the_clock_can_be_moved_on,
    faults_reach_the_operator_and_not_the_test,
);

pub const THEME: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: dark}, data: {background: black}}";
/// For waits that are meant to fail.
const SHORT: Duration = Duration::from_secs(5);

pub fn blog() -> Site {
    Site::new("blog", SiteSpec { theme: "dark".into() })
}

/// An operator for Sites whose name and reconcile are the test's.
pub fn sites<F>(name: &str, reconcile: impl Fn(Obj<Site>, Ctx) -> F + Send + Sync + 'static) -> Operator
where
    F: Future<Output = Result<Action>> + Send + 'static,
{
    Operator::new(name).crd::<Site>().controller(Controller::new(name, kind::<Site>(), reconcile))
}

async fn publishes(cluster: TestCluster) -> Result<()> {
    let run = cluster.start(operator()).await?;
    let site = run.create(blog()).await?;
    run.wait_for(&site, condition("Ready").is_false().reason("ThemeMissing")).await?;
    run.apply_yaml(THEME).await?;
    let site = run.wait_for(&site, condition("Ready")).await?;
    let page = run.wait_present::<ConfigMap>("blog-page").await?;
    assert_eq!(page.data.as_ref().unwrap()["background"], "black");
    run.assert_stable().await?;
    assert_eq!(run.traffic().matching(|r| r.is_write() && r.resource() == "configmaps").len(), 1);

    // The True of the last generation does not end the wait.
    run.crash();
    let site = run.edit(&site, |site| site.spec.theme = "light".into()).await?;
    let stale = tokio::time::timeout(Duration::from_millis(200), run.wait_for(&site, condition("Ready")));
    assert!(stale.await.is_err());
    run.restart(operator()).await?;
    run.wait_for(&site, condition("Ready").is_false()).await?;

    run.delete(&site).await?;
    Ok(run.wait_gone(&page).await?)
}

async fn the_operator_has_only_its_role(cluster: TestCluster) -> Result<()> {
    let reads_a_secret = || {
        sites("secretive", async |site, cx| {
            cx.get_opt::<Secret>(site.sibling("key")).await?;
            cx.edit_status(&site, |status| status.conditions.set("Ready", true, "Read")).await?;
            Ok(Action::Done)
        })
    };
    let run = cluster.start(reads_a_secret().permits(kind::<Secret>(), ["get"])).await?;
    run.wait_for(&run.create(blog()).await?, condition("Ready")).await?;

    let run = cluster.patience(SHORT).start(reads_a_secret()).await?;
    let error = run.wait_for(&run.create(blog()).await?, condition("Ready")).await.unwrap_err().to_string();
    assert!(error.contains(r#".permits(kind::<Secret>(), ["get"])"#), "{error}");
    Ok(())
}

async fn a_failed_wait_shows_the_object_its_events_and_its_reconciles(cluster: TestCluster) -> Result<()> {
    let failing = sites("failing", async |site, cx| {
        cx.event(&site, Event::warning("NoPaint", "the paint is dry"));
        anyhow::bail!("out of paint")
    });
    let run = cluster.patience(SHORT).start(failing).await?;
    let site = run.create(blog()).await?;
    let secret =
        run.apply_yaml("{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {k: aHVudGVy}}").await?;
    run.wait_for_event(&site, "NoPaint").await?;
    let (error, hidden, unsettled) =
        tokio::join!(run.wait_for(&site, condition("Ready")), run.wait_gone(&secret[0]), run.assert_stable());

    let error = error.unwrap_err().to_string();
    let headline = format!("waited 5s for Site {}/blog to have Ready=True", run.namespace());
    for part in
        [&headline, "theme: dark", "Warning NoPaint: the paint is dry", "failing: failed: out of paint"]
    {
        assert!(error.contains(part), "no {part:?} in {error}");
    }
    let hidden = hidden.unwrap_err().to_string();
    assert!(hidden.contains("(hidden)") && !hidden.contains("aHVudGVy"), "{hidden}");
    assert!(unsettled.unwrap_err().to_string().contains("out of paint"));
    Ok(())
}

async fn a_pass_that_writes_is_not_stable(cluster: TestCluster) -> Result<()> {
    let careless = sites("careless", async |site, cx| {
        cx.patch(&site, steersman::Patch::Merge(serde_json::json!({"metadata": {"labels": {"a": "b"}}})))
            .await?;
        Ok(Action::Done)
    });
    let run = cluster.start(careless).await?;
    run.wait_until(&run.create(blog()).await?, "to be labelled", |site| site.label("a").is_some()).await?;
    let error = run.assert_stable().await.unwrap_err().to_string();
    assert!(error.contains("another pass wrote\n  PATCH /apis/example.com/v1/"), "{error}");
    Ok(())
}

async fn runs_of_one_operator_do_not_meet(cluster: TestCluster) -> Result<()> {
    let publish = async |_| {
        let run = cluster.start(operator()).await?;
        run.apply_yaml(THEME).await?;
        run.wait_for(&run.create(blog()).await?, condition("Ready")).await?;
        anyhow::Ok(run)
    };
    for run in futures::future::try_join_all((0..4).map(publish)).await? {
        let elsewhere =
            run.traffic().matching(|r| !r.resource().is_empty() && r.namespace() != run.namespace());
        assert!(elsewhere.is_empty() && run.traffic().writes().len() >= 2, "{elsewhere:?}");
    }
    Ok(())
}

async fn a_cluster_wide_run_sees_other_namespaces(cluster: TestCluster) -> Result<()> {
    let marked = kind::<ConfigMap>().labels("wide=yes".parse()?);
    let mark = async |map: Obj<ConfigMap>, cx: Ctx| {
        cx.edit(&map, |map| map.immutable = Some(true)).await.map(|_| Action::Done)
    };
    let wide = Operator::new("wide").controller(Controller::new("wide", marked, mark));
    let wide = wide.permits(kind::<ConfigMap>(), ["patch"]);
    let other = cluster.start(Operator::new("bystander")).await?;
    let run = cluster.clone().cluster_wide().start(wide).await?;
    let map =
        other.apply_yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {wide: 'yes'}}}");
    run.wait_until(&map.await?[0], "to be immutable", |map| map["immutable"] == true).await?;

    let (admin, namespace) = (cluster.client()?, run.namespace().to_owned());
    let role = admin.get::<ClusterRole>(format!("wide.{namespace}")).await?;
    let namespace = admin.get::<Namespace>(namespace).await?;
    drop(run);
    if !cluster.is_in_memory() {
        other.wait_gone(&role).await?;
        other.wait_gone(&namespace).await?;
    }
    Ok(())
}

async fn webhooks_are_called_also_after_a_restart(cluster: TestCluster) -> Result<()> {
    let guarded = |default: &'static str| {
        let fill = move |mut site: Site, _: Admission| async move {
            site.spec.theme = site.spec.theme.replace("default", default);
            anyhow::Ok(site)
        };
        let check = async |site: Site, cx: Admission| {
            if site.spec.theme == "pink" {
                cx.invalid("spec.theme", "is too bright");
            }
            anyhow::Ok(())
        };
        let operator = operator().webhook(Webhook::defaulting(kind::<Site>(), fill));
        operator.webhook(Webhook::validating(kind::<Site>(), check))
    };
    let create = async |run: &Run, name, theme: &str| {
        run.create(Site::new(name, SiteSpec { theme: theme.into() })).await
    };
    let (run, other) = (cluster.start(guarded("dark")).await?, cluster.start(operator()).await?);
    assert_eq!(create(&run, "a", "default").await?.spec.theme, "dark");
    let refusal = create(&run, "b", "pink").await.unwrap_err();
    assert!(refusal.reason() == Reason::Invalid && refusal.to_string().contains("too bright"), "{refusal}");
    create(&other, "b", "pink").await?;

    run.restart(guarded("light")).await?;
    // The real server may first try a connection that has just been closed.
    let site = eventually("a create", async || create(&run, "c", "default").await.map(Some)).await?;
    assert_eq!(site.spec.theme, "light");
    Ok(())
}

fn ripening() -> Operator {
    sites("ripening", async |site, cx| {
        let age = cx.now().duration_since(site.metadata.creation_timestamp.as_ref().unwrap().0);
        let ripe = age.as_mins() >= 50;
        cx.edit_status(&site, |status| status.conditions.set("Ready", ripe, "Aged")).await?;
        Ok(if ripe { Action::Done } else { Action::RequeueAfter(Duration::from_secs(3600)) })
    })
}

async fn the_clock_can_be_moved_on(cluster: TestCluster) -> Result<()> {
    let run = cluster.start(ripening()).await?;
    let site = run.wait_for(&run.create(blog()).await?, condition("Ready").is_false()).await?;
    run.assert_stable().await?;
    run.advance(Duration::from_secs(3600));
    Ok(run.wait_for(&site, condition("Ready")).await.map(drop)?)
}

#[tokio::test(start_paused = true)]
async fn paused_time_skips_to_a_requeue() -> Result<()> {
    let cluster = TestCluster::in_memory().await?.patience(Duration::from_secs(2 * 3600));
    let (run, began) = (cluster.start(ripening()).await?, tokio::time::Instant::now());
    run.wait_for(&run.create(blog()).await?, condition("Ready")).await?;
    assert!((3000..=3601).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    Ok(())
}

async fn faults_reach_the_operator_and_not_the_test(cluster: TestCluster) -> Result<()> {
    let run = cluster.start(operator()).await?;
    let lost = run.traffic().on(|r| r.is_write() && r.resource() == "configmaps").times(1).lose_reply();
    let failed = run.traffic().on(|r| r.subresource() == "status").times(2).fail(500, "InternalError");
    run.apply_yaml(THEME).await?;
    run.wait_for(&run.create(blog()).await?, condition("Ready")).await?;
    assert_eq!((lost.hits(), failed.hits()), (1, 2));
    Ok(())
}

#[tokio::test]
async fn a_dropped_cluster_leaves_no_task() -> Result<()> {
    static PASSES: AtomicUsize = AtomicUsize::new(0);
    let counting = sites("counting", async |_, _| {
        PASSES.fetch_add(1, Ordering::SeqCst);
        Ok(Action::RequeueAfter(Duration::from_millis(1)))
    });
    let reading = Webhook::validating(kind::<Site>(), async |_: Site, _: Admission| anyhow::Ok(()));
    let counting = counting.webhook(reading.reads(kind::<Secret>()));
    let run = TestCluster::in_memory().await?.start(counting).await?;
    run.create(blog()).await?;
    eventually("some passes", async || PASSES.load(Ordering::SeqCst) > 2).await?;
    drop(run);
    let tasks = tokio::runtime::Handle::current().metrics();
    Ok(eventually("every task to end", async || tasks.num_alive_tasks() == 0).await?)
}

/// Runs in a child process, whose environment chooses the cluster.
#[tokio::test]
#[ignore = "run by an_existing_cluster_is_used_only_by_name"]
async fn chosen_by_the_environment() -> Result<()> {
    let cluster = TestCluster::from_env().await?;
    let run = cluster.start(operator()).await?;
    run.wait_for(&run.create(blog()).await?, condition("Ready").is_false()).await?;
    println!("in memory: {}; namespace: {} ", cluster.is_in_memory(), run.namespace());
    let hooked =
        operator().webhook(Webhook::validating(kind::<Site>(), async |_: Site, _: Admission| anyhow::Ok(())));
    println!("webhooks: {:?}", cluster.start(hooked).await.map(drop));
    Ok(())
}

#[tokio::test]
async fn an_existing_cluster_is_used_only_by_name() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let with = async |choice: &str| {
        let mut child = tokio::process::Command::new(std::env::current_exe()?);
        child.args(["--exact", "cluster::chosen_by_the_environment", "--ignored", "--nocapture"]);
        let output = child
            .env("KUBECONFIG", plane.kubeconfig())
            .env("STEERSMAN_TEST_CLUSTER", choice)
            .output()
            .await?;
        anyhow::Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
    };
    for (choice, expected) in [
        ("", "in memory: true"),
        ("context:", "needs the name of its context"),
        ("context:other", "other"),
        ("existing", "use memory, real or context:NAME"),
    ] {
        let output = with(choice).await?;
        assert!(output.contains(expected) && !output.contains("in memory: false"), "{choice}: {output}");
    }
    let output = with("context:steersman-test").await?;
    assert!(output.contains("in memory: false") && output.contains("cannot call webhooks"), "{output}");
    let namespace = output.split("namespace: ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(Client::new(plane.config())?.get::<Namespace>(namespace).await?.is_deleting());
    Ok(())
}
