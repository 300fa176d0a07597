//! Flags, logs and signals.

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use steersman::{Flags, Reason, prelude::*};
use steersman_test::eventually;
use tokio::time::Instant;

use super::{EVERYTHING, account, child::Process, direct, fetch, holder, renewals, start, with_token};
use crate::support::{Fixture, Result, Widget, pairs};

async fn create(f: &Fixture, name: &str, color: &str) -> Result {
    let mut widget = f.widget(name);
    color.clone_into(&mut widget.spec.color);
    Ok(f.other.create(widget).await.map(drop)?)
}

#[test]
fn flags_read_as_in_go() -> Result {
    let flags = Flags::from_args([
        "-metrics-bind-address",
        ":8443",
        "-metrics-secure=false",
        "--enable-http2",
        "--health-probe-bind-address=0",
        "--namespace=a,b",
        "--graceful-shutdown-timeout=1m30s",
        "-zap-devel",
        "--zap-log-level=2",
        "--zap-stacktrace-level=error",
    ])?;
    assert_eq!(flags.metrics_bind_address.to_string(), ":8443");
    assert!(!flags.metrics_secure && flags.enable_http2 && flags.health_probe_bind_address.is_off());
    assert_eq!(flags.namespaces, ["a", "b"]);
    assert_eq!(flags.graceful_shutdown_timeout.map(|time| time.as_secs()), Some(90));

    for (wrong, named) in [
        ("--metrics-bind-address=8080", "is not an address"),
        ("--leader-elect=perhaps", "--leader-elect"),
        ("--graceful-shutdown-timeout=-1s", "such as 500ms"),
        ("--zap-log-level=loud", "use debug"),
        ("--nope", "--nope"),
    ] {
        let error = Flags::from_args([wrong]).unwrap_err();
        assert!(error.reason() == Reason::Config && error.to_string().contains(named), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn unusable_settings_fail_the_start_and_name_the_cause() -> Result {
    let f = Fixture::new().await?;
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let in_use = format!("--health-probe-bind-address={}", taken.local_addr()?);
    for (flags, cause) in [
        (&[&*in_use][..], "cannot serve probes on 127.0.0.1"),
        (&["--namespace=a/b"], "not the name of a namespace"),
        (&["--leader-elect", "--leader-election-id=My_Lease"], "\"My_Lease\" is not a name"),
        (&["--leader-elect", "--leader-elect-renew-deadline=15s"], "less than the lease duration"),
        (&["--leader-elect", "--leader-elect-retry-period=9s"], "retry period (9s)"),
        (
            &["--metrics-bind-address=127.0.0.1:0", "--metrics-cert-path=/nowhere"],
            "cannot read /nowhere/tls.crt",
        ),
    ] {
        let error = start(&f, Operator::new("unusable"), &f.client, flags).await.err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn trouble_with_the_cluster_is_named() -> Result {
    let f = Fixture::new().await?;
    let mut lost = Process::start(&f, &["--kubeconfig=/nowhere/config"])?;
    assert!(!lost.ended().await?.success());
    lost.logs("cannot use the kubeconfig /nowhere/config: No such file").await?;

    let stranger = Process::start_with(&f, &f.plane.user("stranger", &[])?, &[], &[])?;
    stranger.logs(r#"User \"stranger\" cannot list resource \"widgets\""#).await?;

    f.proxy.refuse();
    let early = Process::start(&f, &[])?;
    assert!(early.logs("cannot reach the API server at").await?.contains("Connection refused"));
    f.proxy.accept()?;
    create(&f, "a", "red").await?;
    early.logs("began red").await.map(drop)
}

#[tokio::test]
async fn logs_are_flat_json_or_single_lines() -> Result {
    let f = Fixture::new().await?;
    create(&f, "a", "red\nforged \"line\"").await?;
    let json = Process::start(&f, &[])?;
    let line: Value = serde_json::from_str(&json.logs("began").await?)?;
    for (field, value) in [
        ("level", "info"),
        ("msg", "began red\nforged \"line\""),
        ("controller", "widget"),
        ("controllerGroup", "test.example.com"),
        ("controllerKind", "Widget"),
        ("namespace", &f.namespace),
        ("name", "a"),
    ] {
        assert_eq!(line[field], value, "{line}");
    }
    assert!(line["size"] == 0 && line["reconcileID"].is_string() && line["causes"].is_string(), "{line}");
    line["ts"].as_str().unwrap().parse::<jiff::Timestamp>()?;
    assert!(!json.log().contains(r#""level":"debug""#));

    let console = Process::start(&f, &["--zap-devel"])?;
    assert!(console.logs("began").await?.contains(r#"INFO  began red\nforged "line" controller=widget "#));
    console.logs("DEBUG reconciled").await?;

    let chosen = Process::start_with(&f, &f.proxy.config(), &[], &[("RUST_LOG", "error,it=info")])?;
    chosen.logs("began").await?;
    assert_eq!(chosen.log().lines().count(), 1, "{}", chosen.log());
    Ok(())
}

#[tokio::test]
async fn the_election_is_on_in_a_pod_unless_it_is_turned_off() -> Result {
    let f = Fixture::new().await?;
    create(&f, "a", "red").await?;
    let pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1")];
    for (flags, env, elects) in
        [(&[][..], &pod[..], true), (&["--leader-elect=false"], &pod, false), (&[], &[], false)]
    {
        let operator = Process::start_with(&f, &f.proxy.config(), flags, env)?;
        operator.logs("began").await?;
        assert_eq!(operator.log().contains("leading"), elects);
    }
    Ok(())
}

#[tokio::test]
async fn sigterm_mid_work() -> Result {
    let f = Fixture::new().await?;
    let mut operator = Process::start(&f, &["--leader-elect"])?;
    create(&f, "a", "waits").await?;
    operator.logs("began waits").await?;
    let probes = operator.address("probes").await?;
    assert_eq!(fetch("http", probes, "/readyz", None).await?.0, 200);

    operator.signal("TERM").await?;
    eventually("readiness to drop", async || {
        fetch("http", probes, "/readyz", None).await.map(|r| r.0 == 500)
    })
    .await?;
    create(&f, "late", "blue").await?;
    renewals(&f, 3).await?;
    assert_eq!(fetch("http", probes, "/healthz", None).await?.0, 200);
    assert_ne!(holder(&f).await?, "");

    create(&f, "go-on", "").await?;
    assert!(operator.ended().await?.success(), "{}", operator.log());
    assert_eq!(f.other.get::<Widget>(f.key("a")).await?.status.as_ref().unwrap().count, 1);
    assert_eq!(holder(&f).await?, "");
    assert!(!operator.log().contains("began blue"));
    Ok(())
}

#[tokio::test]
async fn a_second_signal_or_the_timeout_cuts_work_short() -> Result {
    let f = Fixture::new().await?;
    create(&f, "a", "waits").await?;
    let mut forced = Process::start(&f, &[])?;
    forced.logs("began").await?;
    forced.signal("TERM").await?;
    forced.logs("stopping").await?;
    forced.signal("INT").await?;
    assert!(!forced.ended().await?.success());
    forced.logs("SIGINT came while stopping").await?;

    let mut late = Process::start(&f, &["--graceful-shutdown-timeout=100ms", "--leader-elect"])?;
    late.logs("began").await?;
    late.signal("TERM").await?;
    assert!(!late.ended().await?.success());
    late.logs("controller widget was still reconciling after 100ms").await?;
    assert_eq!(holder(&f).await?, "");
    Ok(())
}

#[tokio::test]
async fn deposed_leader_keeps_writing_after_a_freeze() -> Result {
    let f = Fixture::new().await?;
    create(&f, "a", "keeps-writing").await?;
    let quick =
        ["--leader-elect", "--leader-elect-lease-duration=3s", "--leader-elect-renew-deadline=2500ms"];
    let frozen = Process::start(&f, &quick)?;
    let writes = || f.proxy.matching(|r| r.is_write() && r.resource() == "widgets");
    eventually("writes", async || writes().len() > 3).await?;
    let rival = start(&f, Operator::new("rival"), &direct(&f)?, &["--leader-elect"]).await?;

    // A request that has passed the fence cannot be called back, so freeze it while it waits for a reply.
    let held = f.proxy.on(|r| r.is_write() && r.resource() == "widgets").hang();
    eventually("a write in flight", async || held.hits() > 0).await?;
    frozen.signal("STOP").await?;
    drop(held);
    eventually("the rival to lead", async || rival.is_leader()).await?;
    let thawed = Instant::now();
    frozen.signal("CONT").await?;
    frozen.logs("lost leadership").await?;
    frozen.logs("standing by").await?;
    assert_eq!(writes().iter().filter(|write| write.started > thawed).count(), 0);
    assert!(rival.is_leader());
    Ok(())
}

#[tokio::test]
async fn no_log_or_page_holds_a_secret_or_a_token() -> Result {
    // The second is the first in base64.
    const SECRET: [&str; 2] = ["very-private-value", "dmVyeS1wcml2YXRlLXZhbHVl"];
    let f = Fixture::new().await?;
    let own = account(&f, "operator", EVERYTHING).await?;
    let scrapers = account(&f, "scraper", "{nonResourceURLs: [/metrics], verbs: [get]}").await?;
    let string_data = pairs([(".dockerconfigjson", SECRET[0])]);
    f.other.create(Secret { metadata: f.meta("secret"), string_data, ..Default::default() }).await?;
    create(&f, "a", "leaks").await?;

    let flags = ["--zap-log-level=9", "--leader-elect", "--metrics-bind-address=127.0.0.1:0"];
    let mut operator = Process::start_with(&f, &with_token(&f, Some(&own)), &flags, &[])?;
    operator.logs("HTTP 422").await?;
    let (probes, metrics) = (operator.address("probes").await?, operator.address("metrics").await?);
    let mut seen = String::new();
    eventually("the failure to show", async || {
        seen = fetch("http", probes, "/statusz", None).await?.1;
        anyhow::Ok(seen.contains("keeps failing"))
    })
    .await?;
    for (token, status) in [(&*scrapers, 200), (&own, 403), ("a-wrong-token", 401)] {
        let page = fetch("https", metrics, "/metrics", Some(token)).await?;
        assert_eq!(page.0, status, "{}", page.1);
        seen += &page.1;
    }
    operator.signal("TERM").await?;
    operator.ended().await?;
    seen += &operator.log();
    assert!(seen.contains(r#""level":"debug""#));
    for private in [SECRET[0], SECRET[1], &own, &scrapers, "a-wrong-token"] {
        assert_eq!(seen.lines().find(|line| line.contains(private)), None);
    }
    Ok(())
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn spans_reach_a_collector() -> Result {
    let f = Fixture::new().await?;
    let collector = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let endpoint = format!("http://{}", collector.local_addr()?);
    create(&f, "traced-widget", "red").await?;
    let env = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint)];
    let mut operator = Process::start_with(&f, &f.proxy.config(), &[], &env)?;
    operator.logs("began").await?;
    operator.signal("TERM").await?;

    let received = crate::support::Notes::default();
    let service = hyper::service::service_fn(async |request: http::Request<hyper::body::Incoming>| {
        let path = request.uri().path().to_owned();
        let body = http_body_util::BodyExt::collect(request).await?.to_bytes();
        received.add(format!("{path} {}", String::from_utf8_lossy(&body)));
        Ok::<_, hyper::Error>(http::Response::new(String::new()))
    });
    let (tcp, _) = tokio::time::timeout(std::time::Duration::from_secs(30), collector.accept()).await??;
    hyper::server::conn::http1::Builder::new()
        .serve_connection(hyper_util::rt::TokioIo::new(tcp), service)
        .await?;
    for part in ["/v1/traces", "service.name", "child", "reconcile", "traced-widget", "began red"] {
        assert!(received.count(part) > 0, "{part} is not in {:?}", received.all());
    }
    assert!(operator.ended().await?.success());
    Ok(())
}
