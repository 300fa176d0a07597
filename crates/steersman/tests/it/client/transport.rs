use std::{io::Write, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use steersman::{Reason, load_config, prelude::*};
use steersman_test::eventually;

use crate::support::*;

#[tokio::test]
async fn a_missing_or_broken_kubeconfig_is_named_and_not_quoted() -> Result {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("my config é");
    let error = load_config(Some(&path), None).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Config);
    assert!(error.to_string().contains("my config é: No such file"), "{error}");

    std::fs::write(&path, "users:\n- name: me\n  user: {token: hunter2, as-groups: hunter2}\n")?;
    let error = load_config(Some(&path), None).await.unwrap_err().to_string();
    assert!(error.contains("line 3") && !error.contains("hunter2"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_from_windows_works() -> Result {
    let f = Fixture::new().await?;
    let mut file = tempfile::NamedTempFile::new()?;
    write!(file, "\u{feff}{}", std::fs::read_to_string(f.plane.kubeconfig())?.replace('\n', "\r\n"))?;
    Client::new(load_config(Some(file.path()), None).await?)?.create(f.config_map("a", "x")).await?;
    let error = load_config(Some(file.path()), Some("other")).await.unwrap_err();
    assert!(error.to_string().ends_with("it has no context named \"other\""), "{error}");
    Ok(())
}

#[tokio::test]
async fn an_unreachable_server_and_a_403_name_their_causes() -> Result {
    let f = Fixture::new().await?;
    f.proxy.refuse();
    let error = f.client.get::<ConfigMap>(f.key("a")).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Unreachable);
    assert!(error.to_string().contains("cannot reach the API server at 127.0.0.1:"), "{error}");

    let nobody = Client::new(f.plane.user("nobody", &[])?)?;
    let error = nobody.get_opt::<Secret>(f.key("a")).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Forbidden);
    assert!(error.to_string().contains(r#"User "nobody" cannot get resource "secrets""#), "{error}");
    Ok(())
}

#[tokio::test]
async fn only_what_is_safe_is_repeated() -> Result {
    let f = Fixture::new().await?;
    let busy = |code| {
        f.proxy.on(|r| r.resource() == "configmaps").times(2).respond(code, &[("retry-after", "0")], "busy")
    };
    let _shed = busy(429);
    let map = f.client.create(f.config_map("a", "x")).await?;
    assert_eq!(f.proxy.writes().len(), 3);
    assert!(f.proxy.writes()[0].user_agent.contains(") steersman/"));

    let failing = busy(504);
    assert_eq!(f.client.create(f.config_map("b", "x")).await.unwrap_err().reason(), Reason::Timeout);
    assert_eq!(failing.hits(), 1);
    f.client.get::<ConfigMap>(&map).await?;
    assert_eq!(failing.hits(), 2);

    let _lost = f.proxy.on(|r| r.is_get()).times(1).lose_reply();
    f.client.get::<ConfigMap>(&map).await?;
    Ok(())
}

#[tokio::test]
async fn connections_are_bounded_and_watches_never_wait_for_one() -> Result {
    let f = Fixture::new().await?;
    let map = f.client.create(f.config_map("a", "x")).await?;
    let mut guards = Vec::new();
    for i in 0..130 {
        guards.push(
            f.client.namespaced(&format!("{}-{i}", f.namespace)).of(kind::<ConfigMap>()).cache().await?,
        );
    }
    eventually("every watch", async || f.proxy.open_watches("configmaps").len() == 130).await?;
    futures::future::try_join_all((0..500).map(|_| f.client.get::<ConfigMap>(&map))).await?;
    eventually("few connections", async || f.proxy.open_connections() <= 4).await?;
    drop(guards);
    eventually("the watches to close", async || f.proxy.open_watches("configmaps").is_empty()).await?;
    Ok(())
}

#[tokio::test]
async fn the_rate_limit_spaces_requests_after_a_burst() -> Result {
    let f = Fixture::new().await?;
    let map = f.client.create(f.config_map("a", "x")).await?;
    let (limited, started) = (f.client.rate_limit(20, 2), std::time::Instant::now());
    futures::future::try_join_all((0..12).map(|_| limited.get::<ConfigMap>(&map))).await?;
    assert!(started.elapsed() >= Duration::from_millis(500));
    Ok(())
}

#[tokio::test]
async fn the_kube_client_shares_the_connection() -> Result {
    let f = Fixture::new().await?;
    f.client.create(f.config_map("a", "x")).await?;
    let maps = kube::Api::<ConfigMap>::namespaced(f.client.kube(), &f.namespace);
    assert_eq!(maps.get("a").await?.data, pairs([("value", "x")]));
    assert_eq!(f.proxy.connections(), 1);
    Ok(())
}

#[tokio::test]
async fn lists_come_compressed_through_a_proxy() -> Result {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
    let f = Fixture::new().await?;
    // The server compresses replies from 128 KiB on.
    let long = "steersman ".repeat(50_000);
    f.other.create(f.config_map("a", &long)).await?;
    f.other.create(f.config_map("b", &long)).await?;

    let (listener, mut config) = (tokio::net::TcpListener::bind("127.0.0.1:0").await?, f.plane.config());
    config.proxy_url = Some(format!("http://me:p%40ss@{}", listener.local_addr()?).parse()?);
    let server = config.cluster_url.authority().unwrap().to_string();
    let tunnel = async {
        let (mut client, mut head) = (BufReader::new(listener.accept().await?.0), String::new());
        while client.read_line(&mut head).await? > 2 {}
        assert!(
            head.starts_with(&format!("CONNECT {server} ")) && head.contains("Basic bWU6cEBzcw=="),
            "{head}"
        );
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let mut upstream = tokio::net::TcpStream::connect(&server).await?;
        let mut received = Vec::new();
        let (from, to) = upstream.split();
        let from = tokio_util::io::InspectReader::new(from, |bytes| received.push(bytes.len()));
        let _ = copy_bidirectional(&mut client, &mut tokio::io::join(from, to)).await;
        anyhow::Ok(received.into_iter().sum::<usize>())
    };
    let list = async move { Client::new(config)?.list::<ConfigMap>(Query::namespace(&f.namespace)).await };
    let (received, listed) = tokio::join!(tunnel, list);
    assert!(listed?.iter().map(|map| &map.data.as_ref().unwrap()["value"]).eq([&long, &long]));
    assert!(received? < long.len() / 5);
    Ok(())
}
