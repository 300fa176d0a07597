use std::{sync::mpsc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use steersman::{View, prelude::*};
use steersman_test::eventually;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{account, grant, probe, shows, start, with_token};
use crate::support::{Fixture, Notes, Result, Widget};

async fn idle<V: View>(_: Obj<V>, _: Ctx) -> Result<Action> {
    Ok(Action::Done)
}

#[tokio::test]
async fn probes_answer_in_controller_runtimes_format() -> Result {
    let f = Fixture::new().await?;
    let operator = Operator::new("probed")
        .health_check("ping", async || Result::Ok(()))
        .ready_check("database", async || Err(anyhow::anyhow!("no route")));
    let manager = start(&f, operator, &f.client, &[]).await?;
    let others = "[+]informer-sync ok\n[+]running ok\n";
    for (path, status, body) in [
        ("/healthz", 200, "ok"),
        ("/healthz?verbose", 200, "[+]ping ok\n[+]workers ok\nhealthz check passed\n"),
        ("/healthz/ping", 200, "ok"),
        ("/healthz/database", 404, "404 page not found\n"),
        ("/readyz", 500, &format!("[-]database failed: reason withheld\n{others}healthz check failed\n")),
        ("/readyz/database", 500, "internal server error: no route\n"),
        ("/readyz?exclude=database", 200, "ok"),
        (
            "/readyz?exclude=database&exclude=a%0Ab&verbose=1",
            200,
            &format!(
                "[+]database excluded: ok\n{others}warn: some health checks cannot be excluded: \
                 no matches for \"a\\nb\"\nhealthz check passed\n"
            ),
        ),
        ("/metrics", 404, "404 page not found\n"),
    ] {
        assert_eq!(probe(&manager, path).await?, (status, body.to_owned()), "{path}");
    }
    let twice = Operator::new("twice").health_check("workers", async || Result::Ok(()));
    assert!(twice.start(f.client.clone()).await.is_err());
    Ok(())
}

#[tokio::test]
async fn readiness_waits_for_the_first_sync_of_the_kinds_that_exist() -> Result {
    let f = Fixture::new().await?;
    let slow = f.proxy.on(|request| request.resource() == "widgets").hang();
    let absent: Kind<Dynamic> = "Absent.v1.nowhere.example.com".parse()?;
    let operator = Operator::new("sync")
        .controller(Controller::new("sync-widget", kind::<Widget>(), idle))
        .controller(Controller::new("sync-absent", absent, idle));
    let manager = start(&f, operator, &f.client, &[]).await?;
    shows(&manager, "/readyz/informer-sync", "Widget").await?;
    assert_eq!((probe(&manager, "/readyz").await?.0, probe(&manager, "/healthz").await?.0), (500, 200));
    drop(slow);
    eventually("readiness", async || probe(&manager, "/readyz").await.map(|page| page.0 == 200)).await?;
    shows(&manager, "/statusz", "is its CRD installed?").await?;

    f.proxy.refuse();
    f.proxy.cut();
    shows(&manager, "/statusz", "cannot reach the API server").await?;
    assert_eq!(probe(&manager, "/readyz").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_shows_until_it_is_granted() -> Result {
    let f = Fixture::new().await?;
    let token = account(&f, "limited", "").await?;
    f.other.create(f.widget("a")).await?;
    let controller = Controller::new("limited", kind::<Widget>(), async |widget: Obj<Widget>, cx: Ctx| {
        cx.apply_owned(&widget, ConfigMap { metadata: widget.child("map"), ..Default::default() }).await?;
        Result::Ok(Action::Done)
    });
    let controller = controller.backoff(Duration::from_millis(5), Duration::from_millis(200));
    let client = Client::new(with_token(&f, Some(&token)))?;
    let manager = start(&f, Operator::new("limited").controller(controller), &client, &[]).await?;
    shows(&manager, "/statusz", r#"cannot list resource \"widgets\""#).await?;
    assert_eq!((probe(&manager, "/readyz").await?.0, probe(&manager, "/healthz").await?.0), (500, 200));

    grant(&f, "limited", "{apiGroups: [test.example.com], resources: ['*'], verbs: ['*']}").await?;
    shows(&manager, "/statusz", r#"resource \"configmaps\""#).await?;
    shows(&manager, "/statusz", &format!("keeps failing on {}", f.key("a"))).await?;
    grant(&f, "limited", super::EVERYTHING).await?;
    shows(&manager, "/statusz", r#""problems": []"#).await
}

#[tokio::test]
async fn stuck_but_ready() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let (logs, _logging) = Notes::of_logs();
    for name in ["hangs", "panics"] {
        f.other.create(f.widget(name)).await?;
    }
    let done = notes.clone();
    let controller = Controller::new("stuck", kind::<Widget>(), move |widget, _: Ctx| {
        let notes = done.clone();
        async move {
            match widget.name() {
                "hangs" => std::future::pending().await,
                "panics" => panic!("out of range"),
                name => notes.add(name),
            }
            Result::Ok(Action::Done)
        }
    });
    let controller = controller.concurrency(2).timeout(Duration::from_secs(2));
    let manager = start(&f, Operator::new("stuck").controller(controller), &f.client, &[]).await?;
    shows(&manager, "/statusz", &format!("has been reconciling {} for", f.key("hangs"))).await?;
    shows(&manager, "/statusz", &format!("keeps failing on {}", f.key("panics"))).await?;
    f.other.create(f.widget("fine")).await?;
    notes.wait_for("fine").await?;

    logs.wait_for("reconcile timed out").await?;
    for (name, how) in [("hangs", "timed out"), ("panics", "out of range")] {
        assert!(
            logs.all().iter().any(|line| line.contains(&format!("name=\"{name}\"")) && line.contains(how))
        );
    }
    for name in [
        "controller_runtime_reconcile_timeouts_total{controller=\"stuck\"}",
        "controller_runtime_reconcile_panics_total{controller=\"stuck\"}",
        "workqueue_longest_running_processor_seconds{name=\"stuck\",controller=\"stuck\"}",
    ] {
        eventually(name, async || super::metrics::value(&steersman::metrics::render(), name) > Some(0.0))
            .await?;
    }
    assert_eq!(probe(&manager, "/healthz").await?.0, 200);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn liveness_fails_when_every_worker_blocks_its_thread() -> Result {
    let f = Fixture::new().await?;
    let (release, blocked) = mpsc::channel::<()>();
    let controller = Controller::keyed("blocked", async |(): (), cx: Ctx<Mutex<mpsc::Receiver<()>>>| {
        let _ = tokio::task::block_in_place(|| cx.state().lock().recv());
        Result::Ok(Action::Done)
    });
    let controller = controller.concurrency(1).timeout(Duration::from_millis(100));
    let controller = controller.timer(Duration::from_secs(3600), ()).state(blocked.into());
    let manager = start(&f, Operator::new("blocked").controller(controller), &f.client, &[]).await?;
    shows(&manager, "/healthz/workers", "controller blocked is blocked").await?;
    drop(release);
    Ok(eventually("liveness", async || probe(&manager, "/healthz").await.map(|page| page.0 == 200)).await?)
}

#[tokio::test]
async fn slow_and_oversized_headers_hold_nothing_up() -> Result {
    let f = Fixture::new().await?;
    let manager = start(&f, Operator::new("headers"), &f.client, &[]).await?;
    let begin = async |text: &str| {
        let mut tcp = TcpStream::connect(manager.address("probes").unwrap()).await?;
        let _ = tcp.write_all(format!("GET /healthz HTTP/1.1\r\nHost: a\r\nX: {text}").as_bytes()).await;
        Result::Ok(tcp)
    };
    let (mut slow, mut large) =
        (begin("never ends").await?, begin(&("a".repeat(200_000) + "\r\n\r\n")).await?);
    let mut reply = Vec::new();
    let _ = timeout(Duration::from_secs(9), large.read_to_end(&mut reply)).await?;
    assert!(!reply.starts_with(b"HTTP/1.1 200"));
    assert_eq!(probe(&manager, "/healthz").await?.0, 200);
    let _ = timeout(Duration::from_secs(30), slow.read_to_end(&mut reply)).await?;

    let _open = begin("nor does this").await?;
    Ok(timeout(Duration::from_secs(9), manager.stop()).await??)
}
