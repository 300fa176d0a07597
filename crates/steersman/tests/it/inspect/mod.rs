//! The inspector, over HTTP.

mod browser;
mod secrets;

use std::{net::SocketAddr, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use steersman::{Flags, prelude::*};
use steersman_test::eventually;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Fixture, Result, Widget};

const MARKUP: &str = r#""><script>document.title='ran'</script><img src=x>&x=#"#;

struct Inspected {
    manager: Manager,
    address: SocketAddr,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

async fn send(address: SocketAddr, method: &str, target: &str, host: &str) -> Result<Reply> {
    let mut stream = TcpStream::connect(address).await?;
    let request = format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("no end of the headers")?;
    Ok(Reply { status: head[9..12].parse()?, head: head.to_owned(), body: body.to_owned() })
}

async fn configure(fixture: &Fixture, operator: Operator, more: &[&str]) -> Result<Manager> {
    let flags = [
        "--health-probe-bind-address=127.0.0.1:0",
        "--leader-elect=false",
        "--namespace",
        &fixture.namespace,
    ];
    Ok(operator
        .configure(fixture.client.clone(), &Flags::from_args(flags.iter().chain(more))?)?
        .start()
        .await?)
}

impl Inspected {
    async fn start(fixture: &Fixture, operator: Operator) -> Result<Self> {
        let manager = configure(fixture, operator, &["--inspect-bind-address=127.0.0.1:0"]).await?;
        manager.synced().await;
        Ok(Self { address: manager.address("inspector").context("no inspector")?, manager })
    }

    async fn get(&self, target: &str) -> Result<Reply> {
        send(self.address, "GET", target, &self.address.to_string()).await
    }

    /// The JSON for a query, once it has this value at this pointer.
    async fn when(&self, query: &str, pointer: &str, value: impl Into<Value>) -> Result<Value> {
        let value = value.into();
        let has = async || {
            let json: Value = serde_json::from_str(&self.get(&format!("/json?{query}")).await?.body)?;
            anyhow::ensure!(json.pointer(pointer) == Some(&value), "{json:#}");
            Ok(Some(json))
        };
        Ok(eventually(format!("{pointer} to be {value}"), has).await?)
    }
}

/// A widget needs the ConfigMap that its color names, and copies it. Some colors do worse.
async fn paint(widget: Obj<Widget>, cx: Ctx) -> Result<Action> {
    match widget.spec.color.as_str() {
        "slow" => cx.cancelled().await,
        "panic" => panic!("out of paint"),
        "invalid" => return Err(steersman::terminal("no such color").into()),
        _ => {}
    }
    let color = cx.get::<ConfigMap>(widget.sibling(&widget.spec.color)).await?;
    cx.apply_owned(
        &widget,
        ConfigMap { metadata: widget.child("coat"), data: color.data.clone(), ..Default::default() },
    )
    .await?;
    cx.edit_status(&widget, |status| status.conditions.set("Ready", true, "Painted")).await?;
    Ok(Action::RequeueAfter(Duration::from_secs(600)))
}

fn painter(name: &str) -> Operator {
    let controller = Controller::new(name, kind::<Widget>(), paint).owns(kind::<ConfigMap>());
    Operator::new("workshop")
        .controller(controller.backoff(Duration::from_secs(300), Duration::from_secs(300)))
}

async fn create_widget(fixture: &Fixture, name: &str, color: &str) -> Result {
    let mut widget = fixture.widget(name);
    widget.spec.color = color.to_owned();
    Ok(fixture.other.create(widget).await.map(drop)?)
}

#[tokio::test]
async fn an_objects_timeline_says_what_woke_it_what_it_wrote_and_what_is_next() -> Result {
    let (fixture, (logs, _guard)) = (Fixture::new().await?, crate::support::Notes::of_logs());
    let inspected = Inspected::start(&fixture, painter("timeline")).await?;
    let (namespace, query) = (&fixture.namespace, format!("controller=timeline&key={}", fixture.key("a")));

    create_widget(&fixture, "a", "red").await?;
    let json = inspected.when(&query, "/recent/items/0/reconciles/0/outcome", "failed").await?;
    let (row, failed) = (&json["queue"]["items"][0], &json["recent"]["items"][0]["reconciles"][0]);
    assert_eq!((&row["next"]["state"], &row["failures"]), (&json!("delayed"), &json!(1)));
    assert!((200.0..=300.0).contains(&row["next"]["inSeconds"].as_f64().unwrap()), "{row}");
    assert!(failed["message"].as_str().unwrap().contains(&format!("ConfigMap {namespace}/red")), "{failed}");
    logs.wait_for(&format!("reconcileID={}", failed["reconcileID"].as_str().unwrap())).await?;

    fixture.other.create(fixture.config_map("red", "crimson-lake")).await?;
    let json = inspected.when(&query, "/recent/items/0/total", 3).await?;
    let [echo, painted, _] = &json["recent"]["items"][0]["reconciles"].as_array().unwrap()[..] else {
        panic!("{json}")
    };
    assert_eq!(painted["causes"], json!([format!("read ConfigMap {namespace}/red added")]));
    let writes = json!([
        {"verb": "create", "object": format!("ConfigMap {namespace}/a-coat"), "fields": []},
        {"verb": "edit status", "object": format!("Widget {namespace}/a"), "fields": [".status.conditions", ".status.count"]},
    ]);
    assert_eq!((&painted["writes"], &painted["requeueAfterSeconds"]), (&writes, &json!(600.0)));
    assert_eq!((&echo["writes"], &echo["outcome"]), (&json!([]), &json!("requeued")));
    let watch = &json["watches"][0];
    assert_eq!(
        json!([watch["kind"], watch["state"], watch["objects"]]),
        json!(["ConfigMap.v1", "current", 2])
    );

    let page = inspected.get(&format!("/?{query}")).await?.body;
    assert!(page.contains("<code>.status.conditions</code>") && page.contains("after 10 min"), "{page}");
    assert!(!page.contains("crimson-lake") && !json.to_string().contains("crimson-lake"));
    Ok(())
}

#[tokio::test]
async fn a_long_queue_is_counted_cut_short_and_searchable() -> Result {
    let fixture = Fixture::new().await?;
    let stuck = Controller::keyed("stuck", async |_: u32, cx: Ctx| {
        cx.cancelled().await;
        anyhow::Ok(Action::Done)
    });
    let inspected = Inspected::start(&fixture, Operator::new("queues")).await?;
    inspected.manager.spawn(stuck.concurrency(1).source(futures::stream::iter(0..500))).await?;

    inspected.when("", "/queue/total", 500).await?;
    let json = inspected.when("", "/queue/items/0/next/state", "running").await?;
    assert_eq!(json["queue"]["items"].as_array().unwrap().len(), 100);
    assert_eq!(json["controllers"][0]["ready"], 499);
    inspected.when("q=499", "/queue/total", 1).await?;
    assert!(inspected.get("/").await?.body.contains("first 100 of 500"));
    assert!(inspected.get("/?controller=stuck&key=499").await?.body.contains("0 reconciles by stuck"));
    Ok(())
}

#[tokio::test]
async fn it_is_off_unless_asked_for() -> Result {
    let manager = configure(&Fixture::new().await?, painter("off"), &[]).await?;
    assert_eq!((manager.address("inspector"), manager.address("probes").is_some()), (None, true));
    Ok(())
}

#[tokio::test]
async fn wrong_requests_are_refused_and_not_echoed_as_markup() -> Result {
    let fixture = Fixture::new().await?;
    let inspected = Inspected::start(&fixture, painter("refusals")).await?;
    for (method, target, host, status) in [
        ("GET", "/", "localhost:8082", 200),
        ("HEAD", "/json", "[::1]:8082", 200),
        ("GET", "/?q=%22%3E%3Cb%3Ebold%FF", "localhost", 200),
        ("GET", "/?controller=%3Cb%3Ebold", "localhost", 404),
        ("GET", "/?key=%3Cb%3Ebold", "localhost", 404),
        ("GET", "/other", "localhost", 404),
        ("POST", "/", "localhost", 405),
        ("DELETE", "/json", "localhost", 405),
        ("GET", "/json", "example.com", 403),
    ] {
        let reply = send(inspected.address, method, target, host).await?;
        assert_eq!(reply.status, status, "{method} {target}");
        assert!(reply.head.contains("content-security-policy: default-src 'none'"));
        assert!(!reply.body.contains("<b>bold"), "{}", reply.body);
    }
    Ok(())
}
