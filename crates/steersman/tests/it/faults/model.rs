//! Random writes, delays, disconnects and relists, checked against the history of the server.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use steersman::{Index, Patch, Selector};
use steersman_test::{Wait, proxy::Request};

use super::*;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const BY_VALUE: Index<ConfigMap> =
    Index::new("value", |map| map.data.iter().flat_map(|d| d.values().cloned()).collect());

/// One state of one key: its version and whether its value is `x`, if the selector admits it.
type State = Option<(String, bool)>;
type Seen = Arc<Mutex<BTreeMap<String, State>>>;

fn state(map: &Obj<ConfigMap>) -> State {
    Some((map.resource_version().to_owned(), map.data == pairs([("value", "x")])))
}

/// Every state that a key has had, and the latest that the client under test is known to have reached.
#[derive(Debug)]
struct History {
    states: Vec<State>,
    reached: usize,
}

impl History {
    fn read(&mut self, fits: impl Fn(&State) -> bool) -> bool {
        let later = self.states[self.reached..].iter().position(fits);
        later.inspect(|later| self.reached += later).is_some()
    }
}

async fn random_write(client: &Client, name: &str, rng: &mut fastrand::Rng) -> steersman::Result<()> {
    let maps = client.of(kind::<ConfigMap>().view::<Dynamic>());
    let labels = json!({"ours": (rng.u8(..4) > 0).then_some("yes"), "nonce": rng.u32(..).to_string()});
    let finalizers = (rng.u8(..5) == 0).then_some(["example.com/hold"]);
    let body = json!({"metadata": {"name": name, "labels": labels, "finalizers": finalizers}, "data": {"value": if rng.bool() { "x" } else { "y" }}});
    match rng.u8(..7) {
        0 | 1 => maps.create(body.into()).await.map(drop),
        2 | 3 => maps.patch(name, Patch::Merge(body)).await.map(drop),
        4 => client.force().of(kind::<ConfigMap>().view::<Dynamic>()).apply(body.into()).await.map(drop),
        _ => maps.delete(name).await.map(drop),
    }
}

async fn run(seed: u64, steps: usize) -> Result {
    let (f, mut rng) = (Fixture::new().await?, fastrand::Rng::with_seed(seed));
    let selector: Selector = if seed.is_multiple_of(2) { "ours" } else { "" }.parse()?;
    let watched = kind::<ConfigMap>().labels(selector);
    let (client, truth) = (f.client.namespaced(&f.namespace), f.other.of(&watched));
    let maps = client.of(&watched);

    // One key is woken by a mapping and reads an object; the other only by the list that it made.
    let (by_mapping, by_tracking) = (Seen::default(), Seen::default());
    let (kind, namespace, seen) =
        (watched.clone(), f.namespace.clone(), (by_mapping.clone(), by_tracking.clone()));
    let reconcile = move |name: Option<String>, cx: Ctx| {
        let (cx, kind, (by_mapping, by_tracking)) = (cx.namespaced(&namespace), kind.clone(), seen.clone());
        async move {
            if let Some(name) = name {
                let found = cx.untracked().of(kind).get_opt(&name).await?;
                by_mapping.lock().insert(name, found.as_ref().and_then(state));
            } else {
                let all = cx.of(kind).list(Query::all()).await?;
                *by_tracking.lock() = all.iter().map(|map| (map.name().to_owned(), state(map))).collect();
            }
            anyhow::Ok(Action::Done)
        }
    };
    let by_name = Watch::mapped(watched.clone(), |map: &Obj<ConfigMap>| [Some(map.name().to_owned())]);
    let controller =
        Controller::keyed("model", reconcile).watches(by_name).source(futures::stream::iter([None]));
    let _manager = f.run(controller.backoff(Duration::from_millis(5), Duration::from_millis(50))).await?;

    let mut histories = NAMES.map(|_| History { states: vec![None], reached: 0 });
    let streaming = |request: &Request| request.is_watch() && request.status == Some(200);
    let (mut held, mut rules) = (None, Vec::new());
    for step in 0..steps {
        let (at, dice) = (rng.usize(..NAMES.len()), rng.u8(..100));
        let mut own = false;
        match dice {
            0..40 => {
                let _lost = (dice < 6).then(|| f.proxy.on(|request| request.is_write()).lose_reply());
                let sent = f.proxy.writes().len();
                let _ = random_write(&client, NAMES[at], &mut rng).await;
                own = f.proxy.writes().get(sent).is_some();
            }
            40..80 => drop(random_write(&f.other, NAMES[at], &mut rng).await),
            80..87 => held = Some(f.proxy.on(streaming).hold()),
            87..94 => held = None,
            94..96 => drop(f.proxy.on(streaming).cut()),
            96..98 => rules
                .push(f.proxy.on(|request| request.is_list()).times(1).throttle(Duration::from_millis(30))),
            _ => rules.push(expire(&f, "configmaps", &f.namespace)),
        }
        let (history, now) = (&mut histories[at], truth.get_opt(NAMES[at]).await?.as_ref().and_then(state));
        if history.states.last() != Some(&now) {
            history.states.push(now);
            history.reached = if own { history.states.len() - 1 } else { history.reached };
        }

        let (listed, indexed) =
            (maps.list(Query::all()).await?, maps.list(Query::all().index(BY_VALUE, "x")).await?);
        for (name, history) in NAMES.iter().zip(&mut histories) {
            let find = |list: &[Obj<ConfigMap>]| list.iter().find(|map| map.name() == *name).and_then(state);
            let (listed, indexed, got) =
                (find(&listed), find(&indexed), maps.get_opt(*name).await?.as_ref().and_then(state));
            let onward = history.read(|state| *state == listed)
                && history.read(|state| state.clone().filter(|(_, x)| *x) == indexed)
                && history.read(|state| *state == got);
            assert!(
                onward,
                "seed {seed}, step {step} ({dice} on {}): {name} read as {listed:?}, {indexed:?}, {got:?} of {history:?}",
                NAMES[at]
            );
        }
    }

    drop((held, rules));
    let present = |states: &BTreeMap<String, State>| {
        states
            .iter()
            .filter(|(_, s)| s.is_some())
            .map(|(n, s)| (n.clone(), s.clone()))
            .collect::<BTreeMap<_, _>>()
    };
    let states = |list: steersman::List<ConfigMap>| {
        list.iter().map(|map| (map.name().to_owned(), state(map))).collect::<BTreeMap<_, _>>()
    };
    let indexed = || Query::all().index(BY_VALUE, "x");
    let (all, with_x) = (states(truth.list(Query::all()).await?), states(truth.list(indexed()).await?));
    let converged = async || {
        f.proxy.clear();
        let cached =
            states(maps.list(Query::all()).await?) == all && states(maps.list(indexed()).await?) == with_x;
        let heard = present(&by_mapping.lock()) == all && present(&by_tracking.lock()) == all;
        anyhow::Ok(cached && heard && f.proxy.matching(|request| request.is_list()).is_empty())
    };
    Ok(Wait::up_to(Duration::from_secs(60)).until(format!("seed {seed} to converge"), converged).await?)
}

/// `STEERSMAN_MODEL_SEEDS` asks for more than CI runs.
#[tokio::test(flavor = "multi_thread")]
async fn the_cache_converges_and_never_goes_back() -> Result {
    use futures::{StreamExt, TryStreamExt};
    let seeds = std::env::var("STEERSMAN_MODEL_SEEDS").map_or(Ok(6), |count| count.parse())?;
    futures::stream::iter(0..seeds).map(|seed| run(seed, 150)).buffer_unordered(6).try_collect().await
}
