use std::{collections::BTreeSet, env, fs, process::Command};

use steersman::{
    metrics::{self, prometheus_client::metrics::counter::Counter},
    prelude::*,
};
use steersman_test::eventually;

use super::{account, child::Process, fetch, start, with_token};
use crate::support::{Fixture, Result};

const ON: &str = "--metrics-bind-address=127.0.0.1:0";
const SCRAPE: &str = "{nonResourceURLs: [/metrics], verbs: [get]}";

pub fn value(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// The labels of each of a metric's samples.
fn samples<'a>(page: &'a str, name: &str) -> Vec<Vec<(&'a str, &'a str)>> {
    let own =
        page.lines().filter_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' '])));
    let labels = |rest: &'a str| {
        rest.strip_prefix('{').and_then(|rest| rest.rsplit_once("\"}")).map_or("", |(all, _)| all)
    };
    own.map(|rest| labels(rest).split("\",").filter_map(|label| label.split_once("=\"")).collect()).collect()
}

const RECONCILE_TIMES: &str = ".005 .01 .025 .05 .1 .15 .2 .25 .3 .35 .4 .45 .5 .6 .7 .8 .9 1 1.25 1.5 1.75 2 2.5 3 3.5 \
                               4 4.5 5 6 7 8 9 10 15 20 25 30 40 50 60";
const DECADES: &str = "1e-8 1e-7 1e-6 1e-5 1e-4 1e-3 1e-2 1e-1 1 10 100 1000";
const REQUEST_TIMES: &str = ".005 .025 .1 .25 .5 1 2 4 8 15 30 60";
const SIZES: &str = "64 256 512 1024 4096 16384 65536 262144 1048576 4194304 16777216";

/// controller-runtime's names, labels and buckets, but for those of webhooks.
const CONTRACT: &[(&str, &str, &str)] = &[
    ("controller_runtime_reconcile_total", "controller result", ""),
    ("controller_runtime_reconcile_errors_total", "controller", ""),
    ("controller_runtime_terminal_reconcile_errors_total", "controller", ""),
    ("controller_runtime_reconcile_panics_total", "controller", ""),
    ("controller_runtime_reconcile_timeouts_total", "controller", ""),
    ("controller_runtime_reconcile_time_seconds", "controller", RECONCILE_TIMES),
    ("controller_runtime_max_concurrent_reconciles", "controller", ""),
    ("controller_runtime_active_workers", "controller", ""),
    ("workqueue_depth", "name controller priority", ""),
    ("workqueue_adds_total", "name controller", ""),
    ("workqueue_retries_total", "name controller", ""),
    ("workqueue_queue_duration_seconds", "name controller", DECADES),
    ("workqueue_work_duration_seconds", "name controller", DECADES),
    ("workqueue_unfinished_work_seconds", "name controller", ""),
    ("workqueue_longest_running_processor_seconds", "name controller", ""),
    ("certwatcher_read_certificate_total", "", ""),
    ("certwatcher_read_certificate_errors_total", "", ""),
    ("leader_election_master_status", "name", ""),
    ("rest_client_requests_total", "code method host", ""),
    ("rest_client_request_retries_total", "code verb host", ""),
    ("rest_client_request_duration_seconds", "verb host", REQUEST_TIMES),
    ("rest_client_rate_limiter_duration_seconds", "verb host", REQUEST_TIMES),
    ("rest_client_request_size_bytes", "verb host", SIZES),
    ("rest_client_response_size_bytes", "verb host", SIZES),
    ("rest_client_dns_resolution_duration_seconds", "host", REQUEST_TIMES),
    ("process_cpu_seconds_total", "", ""),
    ("process_start_time_seconds", "", ""),
    ("process_resident_memory_bytes", "", ""),
    ("process_virtual_memory_bytes", "", ""),
    ("process_virtual_memory_max_bytes", "", ""),
    ("process_open_fds", "", ""),
    ("process_max_fds", "", ""),
];

#[tokio::test]
async fn names_labels_and_buckets_are_controller_runtimes() -> Result {
    let (f, folder) = (Fixture::new().await?, tempfile::tempdir()?);
    let token = account(&f, "scraper", SCRAPE).await?;
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    fs::write(folder.path().join("tls.crt"), pair.cert.pem())?;
    fs::write(folder.path().join("tls.key"), pair.signing_key.serialize_pem())?;
    f.other.create(f.widget("a")).await?;
    let _busy = f.proxy.on(|request| request.resource() == "leases").times(1).respond(
        429,
        &[("retry-after", "0")],
        "",
    );
    let mut config = f.proxy.config();
    config.cluster_url = config.cluster_url.to_string().replace("127.0.0.1", "localhost").parse()?;
    let certificate = format!("--metrics-cert-path={}", folder.path().display());
    let operator = Process::start_with(
        &f,
        &config,
        &[ON, &certificate, "--leader-elect", "--metrics-request-histograms"],
        &[],
    )?;
    let address = operator.address("metrics").await?;
    let reconciled = async || {
        let (_, page) = fetch("https", address, "/metrics", Some(&token)).await?;
        let successes =
            value(&page, r#"controller_runtime_reconcile_total{controller="widget",result="success"}"#);
        Result::Ok((successes == Some(1.0)).then_some(page))
    };
    let page = eventually("a reconcile", reconciled).await?;

    for &(name, labels, buckets) in
        CONTRACT.iter().filter(|row| cfg!(target_os = "linux") || !row.0.starts_with("process"))
    {
        let kind = match name.ends_with("_total") {
            true => "counter",
            false if buckets.is_empty() => "gauge",
            false => "histogram",
        };
        assert!(page.contains(&format!("# TYPE {name} {kind}\n")), "{name} is no {kind} in\n{page}");
        let all =
            samples(&page, &if buckets.is_empty() { name.to_owned() } else { format!("{name}_bucket") });
        let found: BTreeSet<_> =
            all[0].iter().map(|(label, _)| *label).filter(|label| *label != "le").collect();
        assert_eq!(found, labels.split_whitespace().collect(), "{name}");
        let bounds =
            all.iter().flatten().filter(|(label, _)| *label == "le").map(|(_, bound)| bound.parse().unwrap());
        let expected: Vec<f64> = buckets.split_whitespace().map(|bound| bound.parse().unwrap()).collect();
        assert_eq!(
            bounds.take_while(|bound: &f64| bound.is_finite()).collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
    let results: BTreeSet<_> =
        samples(&page, "controller_runtime_reconcile_total").iter().map(|s| s[1].1).collect();
    assert_eq!(results, ["error", "requeue", "requeue_after", "success"].into());
    assert_eq!(value(&page, r#"leader_election_master_status{name="lease"}"#), Some(1.0));
    assert_eq!(value(&page, r#"steersman_cache_objects{kind="Widget.v1.test.example.com"}"#), Some(1.0));
    if cfg!(target_os = "linux") {
        let age =
            jiff::Timestamp::now().as_second() as f64 - value(&page, "process_start_time_seconds").unwrap();
        assert!(
            (-5.0..300.0).contains(&age) && value(&page, "process_resident_memory_bytes") > Some(1e6),
            "{age}"
        );
    }

    let Some(promtool) = env::var_os("STEERSMAN_PROMTOOL") else {
        eprintln!("skipped promtool: STEERSMAN_PROMTOOL is not set");
        return Ok(());
    };
    fs::write(folder.path().join("page"), page)?;
    let checked = Command::new(promtool)
        .args(["check", "metrics"])
        .stdin(fs::File::open(folder.path().join("page"))?)
        .output()?;
    assert!(checked.status.success(), "{checked:?}");
    Ok(())
}

#[tokio::test]
async fn plain_metrics_need_no_token_and_include_the_users_own() -> Result {
    let f = Fixture::new().await?;
    let published: Counter = metrics::register("test_published", "Sites published", Counter::default());
    published.inc_by(3);
    let manager = start(&f, Operator::new("plain"), &f.client, &[ON, "--metrics-secure=false"]).await?;
    let (status, page) = fetch("http", manager.address("metrics").unwrap(), "/metrics", None).await?;
    assert_eq!((status, value(&page, "test_published_total")), (200, Some(3.0)));
    assert!(!page.contains("rest_client_request_duration_seconds"));
    Ok(())
}

#[tokio::test]
async fn secure_metrics_are_for_those_whom_rbac_allows() -> Result {
    let f = Fixture::new().await?;
    let (allowed, denied) = (account(&f, "allowed", SCRAPE).await?, account(&f, "denied", "").await?);
    let manager = start(&f, Operator::new("secure"), &f.client, &[ON]).await?;
    let address = manager.address("metrics").unwrap();
    for _ in 0..3 {
        for (token, expected) in
            [(None, 401), (Some("wrong"), 401), (Some(&*denied), 403), (Some(&allowed), 200)]
        {
            let (status, page) = fetch("https", address, "/metrics", token).await?;
            assert_eq!((status, page.contains("# TYPE")), (expected, expected == 200));
        }
    }
    let reviews = |resource: &str| f.proxy.matching(|request| request.resource() == resource).len();
    assert_eq!((reviews("tokenreviews"), reviews("subjectaccessreviews")), (3, 2));
    assert!(fetch("http", address, "/metrics", Some(&allowed)).await.is_err());

    // An operator that may not ask lets nobody in, and says why.
    let unable =
        start(&f, Operator::new("unable"), &Client::new(with_token(&f, Some(&denied)))?, &[ON]).await?;
    assert_eq!(fetch("https", unable.address("metrics").unwrap(), "/metrics", Some(&allowed)).await?.0, 500);
    assert!(unable.problems().concat().contains(r#"cannot create resource "tokenreviews""#));
    Ok(())
}
