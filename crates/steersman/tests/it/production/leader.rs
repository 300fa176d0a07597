use std::{fs, process::Stdio, sync::Arc, time::Duration};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use serde_json::json;
use steersman::prelude::*;
use steersman::{LeaderElection, Patch, Reason, Task};
use steersman_test::{Proxy, eventually, proxy::Request};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::*;
use crate::support::{Notes, Widget};

const ELECT: &[&str] = &["--leader-elect"];
const QUICK: &[&str] =
    &["--leader-elect", "--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s"];

/// Notes `<identity> <name>` for each reconcile, and `<identity> began` and `ended` for each term.
fn replica(identity: &'static str, notes: &Notes) -> Operator {
    let (reconciles, terms) = (notes.clone(), notes.clone());
    let widgets = Controller::new(identity, kind::<Widget>(), move |widget, _: Ctx| {
        reconciles.add(format!("{identity} {}", widget.name()));
        async { Result::Ok(Action::Done) }
    });
    let term = Task::leader("term", move |cx| {
        let notes = terms.clone();
        async move {
            notes.add(format!("{identity} began"));
            cx.cancelled().await;
            notes.add(format!("{identity} ended"));
            Result::Ok(())
        }
    });
    Operator::new("test").lease(LeaderElection::new(LEASE).identity(identity)).controller(widgets).task(term)
}

async fn leads(manager: &Manager) -> Result {
    Ok(eventually("leadership", async || manager.is_leader()).await?)
}

fn on_lease(request: &Request) -> bool {
    request.resource() == "leases"
}

#[tokio::test]
async fn slow_hand_over() -> Result {
    let (f, notes, finish) = (Fixture::new().await?, Notes::default(), Arc::new(Notify::new()));
    for n in 0..50 {
        f.other.create(f.widget(&format!("w{n}"))).await?;
    }
    let slow = (notes.clone(), finish.clone());
    let slow = Controller::keyed("hand-over-slow", move |(): (), _: Ctx| {
        let (notes, finish) = slow.clone();
        async move {
            notes.add("slow work");
            finish.notified().await;
            Result::Ok(Action::Done)
        }
    });
    let first = replica("old", &notes).controller(slow.timer(Duration::from_secs(3600), ()));
    let first = start(&f, first, &direct(&f)?, ELECT).await?;
    notes.wait_for("slow work").await?;
    // It polls too seldom for this test, so only its watch can tell it of the release.
    let seldom = [
        "--leader-elect",
        "--leader-elect-lease-duration=90s",
        "--leader-elect-renew-deadline=80s",
        "--leader-elect-retry-period=60s",
    ];
    let second = start(&f, replica("new", &notes), &f.client, &seldom).await?;
    eventually("the standby's watch", async || !f.proxy.open_watches("leases").is_empty()).await?;
    assert!(second.problems().is_empty() && probe(&second, "/readyz").await?.0 == 200);
    shows(&second, "/statusz", r#""objects": 50"#).await?;
    assert_eq!((lease(&f).await?.lease_transitions, holder(&f).await?), (Some(0), "old".into()));

    let stopping = tokio::spawn(async move { first.stop().await });
    renewals(&f, 3).await?;
    assert_eq!((notes.count("new"), holder(&f).await?), (0, "old".into()));
    finish.notify_one();
    stopping.await??;
    let freed = Instant::now();
    notes.wait_for("new w").await?;
    assert!(freed.elapsed() < Duration::from_secs(10), "it waited for the Lease to expire");
    eventually("every reconcile", async || notes.count("new w") == 50).await?;
    let taken = lease(&f).await?;
    assert_eq!((taken.lease_transitions, taken.lease_duration_seconds), (Some(1), Some(90)));
    Ok(())
}

#[tokio::test]
async fn a_new_leader_does_not_trust_its_cache() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let widget = f.other.create(f.widget("a")).await?;
    let first = start(&f, Operator::new("first"), &direct(&f)?, ELECT).await?;
    leads(&first).await?;
    let sizes = notes.clone();
    let controller = Controller::new("distrust", kind::<Widget>(), move |widget, _: Ctx| {
        sizes.add(format!("size {}", widget.spec.size));
        async { Result::Ok(Action::Done) }
    });
    let second = start(&f, Operator::new("second").controller(controller), &f.client, ELECT).await?;
    second.synced().await;
    let _behind = f.proxy.on(|r| r.is_watch() && r.resource() == "widgets").hold();
    f.other.edit(&widget, |widget| widget.spec.size = 7).await?;
    first.stop().await?;
    notes.wait_for("size 7").await?;
    assert_eq!(notes.count("size 0"), 0);
    Ok(())
}

#[tokio::test]
async fn deposed_leader_keeps_writing() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    f.other.create(f.widget("a")).await?;
    f.other.create(f.config_map("target", "")).await?;
    let outcomes = notes.clone();
    // It heeds no cancellation, and writes through both clients from a task that outlives the reconcile.
    let stubborn = Controller::new("stubborn", kind::<Widget>(), move |widget, cx: Ctx| {
        let notes = outcomes.clone();
        let maps = kube::Api::<ConfigMap>::namespaced(cx.kube(), widget.namespace());
        tokio::spawn(async move {
            for n in 0.. {
                let change = json!({"data": {"value": n.to_string()}});
                let own = cx
                    .of(kind::<ConfigMap>())
                    .patch(widget.sibling("target"), Patch::Merge(change.clone()))
                    .await;
                let raw = maps.patch("target", &Default::default(), &kube::api::Patch::Merge(change)).await;
                notes.add(format!("{:?} {}", own.map(drop).map_err(|error| error.reason()), raw.is_ok()));
                sleep(Duration::from_millis(20)).await;
            }
        });
        std::future::pending::<Result<Action>>()
    });
    let old = start(&f, Operator::new("deposed").controller(stubborn), &f.client, QUICK).await?;
    notes.wait_for("Ok(()) true").await?;
    let rival = start(&f, replica("rival", &notes), &direct(&f)?, ELECT).await?;

    let _hung = f.proxy.on(on_lease).hang();
    leads(&rival).await?;
    let taken_over = Instant::now();
    assert!(!old.is_leader());
    notes.clear();
    eventually("more tries", async || notes.count(&format!("Err({:?}) false", Reason::NotLeader)) > 10)
        .await?;
    assert_eq!(notes.count("Ok") + notes.count("true"), 0);
    assert!(f.proxy.matching(|r| r.is_write() && !on_lease(r) && r.started > taken_over).is_empty());
    // Whatever needs no leadership can still write.
    old.client().create(f.config_map("exempt", "")).await?;
    Ok(())
}

#[tokio::test]
async fn exit_on_blip() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let manager = start(&f, replica("blip", &notes), &f.client, QUICK).await?;
    notes.wait_for("blip began").await?;
    let renewal = |request: &Request| on_lease(request) && request.is_write();
    let swallowed = f.proxy.on(renewal).times(1).hang();
    eventually("a swallowed request", async || swallowed.hits() == 1).await?;
    renewals(&f, 2).await?;
    let unanswered = f.proxy.on(renewal).times(1).lose_reply();
    eventually("a lost reply", async || unanswered.hits() == 1).await?;
    renewals(&f, 2).await?;
    f.proxy.silence();
    renewals(&f, 4).await?;
    assert_eq!(notes.all(), ["blip began"]);

    f.proxy.refuse();
    f.proxy.cut();
    notes.wait_for("blip ended").await?;
    shows(&manager, "/statusz", "cannot acquire the Lease").await?;
    assert!(!manager.is_leader() && probe(&manager, "/healthz").await?.0 == 200);
    f.other.create(f.widget("meanwhile")).await?;
    f.proxy.accept()?;
    notes.wait_for("blip meanwhile").await?;
    eventually("a second term", async || notes.count("blip began") == 2).await?;
    assert_eq!(lease(&f).await?.lease_transitions, Some(0));
    Ok(())
}

#[tokio::test]
async fn renewals_do_not_queue_behind_other_requests() -> Result {
    let f = Fixture::new().await?;
    let manager = start(&f, Operator::new("busy"), &f.client.rate_limit(1000, 1000), ELECT).await?;
    leads(&manager).await?;
    let hung = f.proxy.on(|request| request.resource() == "configmaps").hang();
    let mut flood = tokio::task::JoinSet::new();
    for n in 0..200 {
        let (client, key) = (manager.client().clone(), f.key(&format!("m{n}")));
        flood.spawn(async move { client.get_opt::<ConfigMap>(key).await });
    }
    eventually("every slot to be taken", async || hung.hits() >= 90).await?;
    renewals(&f, 5).await
}

#[tokio::test]
async fn a_newcomer_waits_a_whole_duration_whatever_the_clocks_say() -> Result {
    let f = Fixture::new().await?;
    // Without `watch`, so it has to poll.
    let token = account(
        &f,
        "poller",
        "{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}",
    )
    .await?;
    for renewed in ["2001", "2999"] {
        let spec = format!(
            "{{holderIdentity: gone, leaseDurationSeconds: 2, renewTime: '{renewed}-01-01T00:00:00.000000Z'}}"
        );
        let manifest = format!(
            "{{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {{name: {LEASE}, labels: {{kept: here}}}}, spec: {spec}}}"
        );
        f.plane.apply_yaml(&f.namespace, &manifest).await?;
        let began = Instant::now();
        let manager =
            start(&f, Operator::new("new"), &Client::new(with_token(&f, Some(&token)))?, ELECT).await?;
        leads(&manager).await?;
        assert!(began.elapsed() >= Duration::from_secs(2));
        manager.stop().await?;
        let left = f.other.get::<Lease>(f.key(LEASE)).await?;
        assert!(left.metadata.labels.is_some() && lease(&f).await?.lease_duration_seconds == Some(1));
    }
    Ok(())
}

#[tokio::test]
async fn a_deleted_lease_stays_with_its_leader_and_a_taken_one_does_not() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let keeper = start(&f, replica("keeper", &notes), &direct(&f)?, ELECT).await?;
    notes.wait_for("keeper began").await?;
    let _standby = start(&f, replica("waiter", &notes), &f.client, ELECT).await?;
    eventually("the standby's watch", async || !f.proxy.open_watches("leases").is_empty()).await?;
    f.other.delete(&f.other.get::<Lease>(f.key(LEASE)).await?).await?;
    eventually("a new Lease", async || holder(&f).await.map(|holder| holder == "keeper")).await?;
    renewals(&f, 2).await?;
    assert_eq!(notes.all(), ["keeper began"]);

    let taken = Patch::Merge(json!({"spec": {"holderIdentity": "usurper"}}));
    f.other.of(kind::<Lease>()).patch(f.key(LEASE), taken).await?;
    notes.wait_for("keeper ended").await?;
    keeper.stop().await?;
    assert_eq!(holder(&f).await?, "usurper");
    Ok(())
}

#[tokio::test]
async fn token_and_ca_rotation() -> Result {
    let (f, notes, folder) = (Fixture::new().await?, Notes::default(), tempfile::tempdir()?);
    let (token_file, ca_file) = (folder.path().join("token"), folder.path().join("ca.crt"));
    let proxy = Proxy::start(with_token(&f, None)).await?;
    fs::write(&token_file, account(&f, "old", EVERYTHING).await?)?;
    fs::write(&ca_file, proxy.ca_pem())?;
    let mut config = proxy.config();
    (config.auth_info.token_file, config.root_cert_file) =
        (Some(token_file.display().to_string()), Some(ca_file.clone()));
    let _manager = start(&f, replica("rotated", &notes), &Client::new(config)?, ELECT).await?;
    notes.wait_for("rotated began").await?;

    fs::write(&token_file, account(&f, "new", EVERYTHING).await?)?;
    f.other.delete(&f.other.get::<ServiceAccount>(f.key("old")).await?).await?;
    // The server remembers a good token for 10 s.
    eventually("a refusal", async || !proxy.matching(|r| r.status == Some(401)).is_empty()).await?;
    renewals(&f, 2).await?;

    proxy.rotate_ca()?;
    fs::write(&ca_file, proxy.ca_pem())?;
    proxy.cut();
    renewals(&f, 3).await?;
    f.other.create(f.widget("after")).await?;
    notes.wait_for("rotated after").await?;
    assert_eq!(notes.count("rotated ended"), 0);
    Ok(())
}

#[tokio::test]
async fn it_takes_turns_with_client_go() -> Result {
    let (f, notes, folder) = (Fixture::new().await?, Notes::default(), tempfile::tempdir()?);
    let named = std::env::var_os("STEERSMAN_KUBE_SCHEDULER").map(Into::into);
    let Some(program) = named.or_else(|| f.plane.program("kube-scheduler").ok()) else {
        eprintln!("skipped: kube-scheduler was not found, and STEERSMAN_KUBE_SCHEDULER is not set");
        return Ok(());
    };
    let (config, log) = (folder.path().join("config.json"), folder.path().join("log"));
    let settings = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": f.plane.kubeconfig()},
        // Under this name it leaves other tests' Pods alone.
        "profiles": [{"schedulerName": f.namespace}],
        "leaderElection": {
            "leaderElect": true, "resourceName": LEASE, "resourceNamespace": f.namespace,
            "leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "200ms",
        },
    });
    fs::write(&config, settings.to_string())?;
    let scheduler = || -> Result<_> {
        let mut command = tokio::process::Command::new(&program);
        command.args(["--secure-port=0", "--config"]).arg(&config).kill_on_drop(true);
        Ok(command.stdout(Stdio::null()).stderr(fs::File::create(&log)?).spawn()?)
    };
    let says = |text: &str| fs::read_to_string(&log).unwrap().to_lowercase().contains(text);
    let outlast_a_lease = async || {
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(6) {
            renewals(&f, 1).await?;
        }
        Result::Ok(())
    };

    let ours = start(&f, replica("first", &notes), &direct(&f)?, QUICK).await?;
    leads(&ours).await?;
    let mut theirs = scheduler()?;
    eventually("its campaign", async || says("attempting to acquire")).await?;
    outlast_a_lease().await?;
    assert!(!says("successfully acquired") && notes.count("ended") == 0);
    ours.stop().await?;
    eventually("it to take a released Lease", async || says("successfully acquired")).await?;

    let ours = start(&f, replica("second", &notes), &direct(&f)?, QUICK).await?;
    outlast_a_lease().await?;
    assert_eq!(notes.count("second"), 0);
    theirs.kill().await?;
    leads(&ours).await?;

    let theirs = scheduler()?;
    eventually("its campaign", async || says("attempting to acquire")).await?;
    drop(ours);
    eventually("it to take an expired Lease", async || says("successfully acquired")).await?;
    let ours = start(&f, replica("third", &notes), &direct(&f)?, QUICK).await?;
    child::signal(&theirs, "TERM").await?;
    leads(&ours).await?;
    assert_eq!(lease(&f).await?.lease_transitions, Some(4));
    Ok(())
}
