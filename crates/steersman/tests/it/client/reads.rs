use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use serde_json::json;
use steersman::prelude::*;
use steersman::{Index, List, Reason, Selector, WatchEvent};
use steersman_test::eventually;

use crate::support::*;

const BY_VALUE: Index<ConfigMap> =
    Index::new("value", |map| map.data.iter().flat_map(|data| data.values().cloned()).collect());

fn names<V>(list: &List<V>) -> Vec<&str> {
    list.iter().map(Obj::name).collect()
}

#[tokio::test]
async fn a_read_means_the_same_cached_or_live() -> Result {
    let f = Fixture::new().await?;
    let owner = f.other.create(f.widget("owner")).await?;
    for (name, value, tier) in [("c", "x", "web"), ("a", "x", "db"), ("b", "y", "web"), ("a-b", "z", "")] {
        let mut map = f.config_map(name, value);
        map.metadata.labels = pairs([("tier", tier), ("rank", &name.len().to_string())]);
        if value == "x" {
            owner.control(&mut map.metadata)?;
        }
        f.other.create(map).await?;
    }
    let client = f.client.namespaced(&f.namespace);
    let _cached = client.of(kind::<ConfigMap>()).cache().await?;
    let all = Query::all;
    let cases = [
        (all(), vec!["a", "a-b", "b", "c"]),
        (all().limit(2), vec!["a", "a-b"]),
        (all().label("tier", "web"), vec!["b", "c"]),
        (all().label("tier", ""), vec!["a-b"]),
        (all().label("tier", "web,rank=1"), vec![]),
        (all().labels("tier notin (web,db)".parse()?), vec!["a-b"]),
        (all().labels(Selector::default().is_in("tier", ["", "db"])), vec!["a", "a-b"]),
        (all().labels("rank>1,!other".parse()?), vec!["a-b"]),
        (all().field("metadata.name", "b"), vec!["b"]),
        (all().field_not("metadata.name", "b,metadata.name=c"), vec!["a", "a-b", "b", "c"]),
        (all().owned_by(&owner), vec!["a", "c"]),
        (all().index(BY_VALUE, "x").label("tier", "web"), vec!["c"]),
        (all().index(BY_VALUE, "y").limit(1), vec!["b"]),
    ];
    for (query, expected) in &cases {
        assert_eq!(names(&client.live().list::<ConfigMap>(query).await?), *expected, "live {query:?}");
    }
    f.proxy.clear();
    for (query, expected) in &cases {
        assert_eq!(names(&client.list::<ConfigMap>(query).await?), *expected, "cached {query:?}");
    }
    for name in ["missing", "", "..", "a/../b", "a%2Fb"] {
        assert!(client.get_opt::<ConfigMap>(name).await?.is_none());
    }
    assert_eq!(f.proxy.matching(|request| !request.is_watch()).len(), 0);
    for name in ["missing", "", "..", "a/../b", "a?x=y"] {
        assert!(client.live().get_opt::<ConfigMap>(name).await?.is_none());
    }
    Ok(())
}

#[tokio::test]
async fn own_writes_show_in_gets_lists_and_indexes_before_the_watch_has_them() -> Result {
    let f = Fixture::new().await?;
    let client = f.client.namespaced(&f.namespace);
    let doomed = f.other.create(f.config_map("doomed", "x")).await?;
    let _cached = client.of(kind::<ConfigMap>()).cache().await?;
    let with = async |value| client.list::<ConfigMap>(Query::all().index(BY_VALUE, value)).await;
    assert_eq!(names(&with("x").await?), ["doomed"]);

    let held = f.proxy.on(|request| request.is_watch()).hold();
    f.proxy.clear();
    let created = client.create(f.config_map("new", "x")).await?;
    client.delete(&doomed).await?;
    assert_eq!(names(&with("x").await?), ["new"]);
    client.edit(&created, |map| map.data = pairs([("value", "y")])).await?;
    assert_eq!((names(&with("x").await?), names(&with("y").await?)), (vec![], vec!["new"]));
    assert!(client.get_opt::<ConfigMap>("doomed").await?.is_none());
    assert_eq!(f.proxy.matching(|request| request.is_get() || request.is_list()).len(), 0);

    f.other.create(f.config_map("last", "z")).await?;
    drop(held);
    eventually("the watch", async || {
        Ok::<_, steersman::Error>(names(&client.list::<ConfigMap>(Query::all()).await?) == ["last", "new"])
    })
    .await?;
    assert_eq!(names(&with("y").await?), ["new"]);
    Ok(())
}

#[tokio::test]
async fn a_write_with_an_unknown_outcome_is_not_hidden_by_the_cache() -> Result {
    // A small store is simply listed again, and a large one first tries to do without.
    tokio::try_join!(unknown_outcome(0), unknown_outcome(510)).map(drop)
}

async fn create_config_maps(f: &Fixture, count: usize) -> Result {
    let creates = stream::iter(0..count).map(|i| f.other.create(f.config_map(&format!("m{i:03}"), "x")));
    creates.buffer_unordered(16).try_collect::<Vec<_>>().await?;
    Ok(())
}

async fn unknown_outcome(others: usize) -> Result {
    let f = Fixture::new().await?;
    create_config_maps(&f, others).await?;
    let client = f.client.namespaced(&f.namespace);
    let _cached = client.of(kind::<ConfigMap>()).cache().await?;
    let held = f.proxy.on(|request| request.is_watch()).hold();
    let _lost = f.proxy.on(|request| request.is_write()).lose_reply();

    assert_eq!(client.create(f.config_map("named", "x")).await.unwrap_err().reason(), Reason::Unreachable);
    assert!(client.get_opt::<ConfigMap>("named").await?.is_some());
    let mut generated = ConfigMap::default();
    generated.metadata.generate_name = Some("generated-".into());
    client.create(generated).await.unwrap_err();
    assert_eq!(client.list::<ConfigMap>(Query::all()).await?.len(), others + 2);
    assert_eq!(f.proxy.writes().len(), 2, "neither is repeated");

    drop(held);
    eventually("reads to come from the cache again", async || {
        f.proxy.clear();
        let count = client.list::<ConfigMap>(Query::all()).await?.len();
        Ok::<_, steersman::Error>(
            count == others + 2 && f.proxy.matching(|request| request.is_list()).is_empty(),
        )
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn what_the_cache_cannot_answer_is_read_live_and_counted() -> Result {
    let f = Fixture::new().await?;
    let client = f.client.namespaced(&f.namespace);
    f.other.create(f.config_map("plain", "x")).await?;
    let mut labelled = f.config_map("labelled", "x");
    labelled.metadata.labels = pairs([("ours", "yes")]);
    f.other.create(labelled).await?;
    let slim = client.of(kind::<ConfigMap>().labels("ours".parse()?).without(["data"]));
    let _cached = slim.cache().await?;

    f.proxy.clear();
    assert!(slim.get("labelled").await?.data.is_none());
    assert!(slim.get_opt("plain").await?.is_none());
    assert_eq!(f.proxy.matching(|request| !request.is_watch()).len(), 0);

    assert!(client.get::<ConfigMap>("labelled").await?.data.is_some());
    assert!(client.get::<ConfigMap>("plain").await?.data.is_some());
    assert_eq!(client.list::<ConfigMap>(Query::all()).await?.len(), 2);
    assert!(f.proxy.open_watches("configmaps").len() <= 1);
    let metrics = steersman::metrics::render();
    assert!(
        metrics.contains(r#"steersman_live_reads_total{kind="ConfigMap.v1",cause="fields-dropped"}"#),
        "{metrics}"
    );

    let edited = client.edit(&slim.get("labelled").await?, |map| map.immutable = Some(true)).await?;
    assert_eq!(edited.data, pairs([("value", "x")]), "an edit keeps what was dropped");
    Ok(())
}

#[tokio::test]
async fn every_view_shows_the_same_object() -> Result {
    #[derive(Deserialize)]
    struct Data {
        data: std::collections::BTreeMap<String, String>,
    }
    let f = Fixture::new().await?;
    let full = f.other.create(f.config_map("a", "x")).await?;
    let dynamic = f.client.of("ConfigMap.v1".parse::<Kind>()?).get(&full).await?;
    assert_eq!(*dynamic, Dynamic(serde_json::to_value(&full)?));
    assert!(dynamic["metadata"]["managedFields"].is_null());
    assert_eq!(dynamic.view::<Data>()?.data["value"], "x");

    let metadata = f.client.of(kind::<ConfigMap>().view::<Metadata>().managed_fields()).get(&full).await?;
    assert_eq!((metadata.uid(), metadata.gvk().kind()), (full.uid(), "ConfigMap"));
    assert_eq!(metadata.metadata.managed_fields.as_ref().map(Vec::len), Some(1));
    assert_eq!(metadata.view::<Data>().unwrap_err().reason(), Reason::Usage);
    Ok(())
}

#[tokio::test]
async fn live_lists_are_paged() -> Result {
    let f = Fixture::new().await?;
    create_config_maps(&f, 520).await?;
    assert_eq!(f.client.list::<ConfigMap>(Query::namespace(&f.namespace)).await?.len(), 520);
    let pages = f.proxy.matching(|request| request.is_list());
    assert_eq!(pages.iter().map(|page| page.param("limit").unwrap()).collect::<Vec<_>>(), ["500", "500"]);
    Ok(())
}

#[tokio::test]
async fn scope_mistakes_are_named() -> Result {
    let f = Fixture::new().await?;
    let error = f.client.get::<Pod>("web").await.unwrap_err();
    assert_eq!(error.to_string(), "cannot get Pod web: the kind is namespaced, so it needs a namespace");
    assert_eq!(f.other.get::<Pod>(("default", "web")).await.unwrap_err().reason(), Reason::Usage);
    assert_eq!(f.other.get::<Namespace>(("ignored", "default")).await?.name(), "default");

    let missing =
        f.client.of("Gadget.v1.nowhere.example.com".parse::<Kind>()?).get_opt(f.key("a")).await.unwrap_err();
    assert_eq!(missing.reason(), Reason::UnknownKind);
    assert!(missing.to_string().contains("is its CRD installed?"), "{missing}");
    Ok(())
}

#[tokio::test]
async fn a_raw_watch_gives_what_exists_and_then_what_changes() -> Result {
    let f = Fixture::new().await?;
    let widget = f.other.create(f.widget("a")).await?;
    let mut events = f.client.of(kind::<Widget>()).watch(Query::namespace(&f.namespace));
    assert!(matches!(events.try_next().await?, Some(WatchEvent::Added(w)) if w.name() == "a"));
    f.other.patch(&widget, steersman::Patch::Merge(json!({"spec": {"size": 2}}))).await?;
    f.other.delete(&widget).await?;
    assert!(matches!(events.try_next().await?, Some(WatchEvent::Modified(w)) if w.spec.size == 2));
    assert!(matches!(events.try_next().await?, Some(WatchEvent::Deleted(_))));
    Ok(())
}
