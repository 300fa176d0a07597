//! Seeded random requests to both servers, whose answers and watch events must agree.
//!
//! `STEERSMAN_DIFFERENTIAL_REQUESTS` sets how many, and `STEERSMAN_DIFFERENTIAL_SEED` the first seed.
//! `STEERSMAN_DIFFERENTIAL_TRACE` prints every exchange.

mod objects;
mod requests;

use std::collections::BTreeMap;

use futures::StreamExt;
use serde_json::{Value, json};
use steersman_fake::FakeServer;

use self::{
    objects::{Dice, Kind, definitions},
    requests::{Memory, Request},
};
use crate::support::{Events, Http, Masks, Reply, difference};

const SEQUENCE: u64 = 100;
const KINDS: [Kind; 6] = [Kind::Widget, Kind::ConfigMap, Kind::Blob, Kind::Secret, Kind::Widget, Kind::Lease];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("STEERSMAN_DIFFERENTIAL_{name}")).map_or(default, |text| text.parse().unwrap())
}

struct Side {
    http: Http,
    dice: Dice,
    memory: Memory,
    masks: Masks,
    watches: Vec<Events>,
}

impl Side {
    async fn open(http: &Http, seed: u64, namespace: &str, collection: &str) -> Self {
        http.namespace(namespace).await;
        let mut watches = Vec::new();
        for selector in ["", "a%3Dx"] {
            // Any version will do, since the namespace is empty, and a cache that lags never refuses this one.
            let path = format!(
                "{collection}?watch=true&resourceVersion=0&timeoutSeconds=300&labelSelector={selector}"
            );
            watches.push(http.watch(&path).await);
        }
        let dice = Dice(fastrand::Rng::with_seed(seed));
        Self { http: http.clone(), dice, memory: Memory::default(), masks: Masks::default(), watches }
    }

    async fn send(&mut self, request: &Request) -> Reply {
        let reply = self.http.send(request.method, &request.path, request.content_type, &request.body).await;
        let metadata = &reply.body["metadata"];
        if let Some(name) = metadata["name"].as_str().filter(|_| reply.body["kind"] != "Scale") {
            self.memory.seen.entry(name.into()).or_default().push(reply.body.clone());
        }
        if let Some(token) = metadata["continue"].as_str().filter(|token| !token.is_empty()) {
            let selector = request.path.split(['?', '&']).nth(1).unwrap();
            self.memory.next_page = Some(format!("{selector}&continue={token}"));
        }
        reply
    }

    /// Everything that the watches saw, up to a last object that marks the end.
    async fn events(&mut self, kind: Kind, collection: &str) -> Vec<Value> {
        let mut last = kind.named("last");
        last["metadata"]["labels"] = json!({"a": "x"});
        self.http.create(collection, last).await;
        let mut events = Vec::new();
        for watch in &mut self.watches {
            loop {
                let event = watch.next().await;
                assert!(event.is_object(), "a watch of {collection} ended early");
                if event["object"]["metadata"]["name"] == "last" {
                    break;
                }
                events.push(json!({"type": event["type"], "object": self.masks.object(&event["object"])}));
            }
        }
        events
    }
}

/// How many answers had each status, and how many events there were.
type Tally = BTreeMap<String, u64>;

/// A write that only refreshes a time in `managedFields` makes a new version if the second has changed, and
/// the two servers get it a moment apart. So a difference in versions alone must show three times to count.
async fn settled_sequence(real: &Http, fake: &Http, seed: u64) -> Result<Tally, String> {
    let mut repeats = 0;
    loop {
        match sequence(real, fake, seed, &format!("differential-{seed}-{repeats}")).await {
            Err(failure) if repeats < 2 && failure.contains(".metadata.resourceVersion: real") => {
                repeats += 1
            }
            outcome => {
                return outcome.map(|tally| tally.into_iter().chain([("repeats".into(), repeats)]).collect());
            }
        }
    }
}

async fn sequence(real: &Http, fake: &Http, seed: u64, namespace: &str) -> Result<Tally, String> {
    let kind = KINDS[seed as usize % KINDS.len()];
    let collection = kind.collection(namespace);
    let mut real = Side::open(real, seed, namespace, &collection).await;
    let mut fake = Side::open(fake, seed, namespace, &collection).await;
    let mut tally = Tally::new();
    for step in 0..SEQUENCE {
        let request = real.dice.request(kind, &collection, &mut real.memory);
        let twin = fake.dice.request(kind, &collection, &mut fake.memory);
        let (expected, found) = (real.send(&request).await, fake.send(&twin).await);
        if std::env::var_os("STEERSMAN_DIFFERENTIAL_TRACE").is_some() {
            println!("{}", report(&format!("step {step}"), &request, &expected, &found));
        }
        if let Some(place) = difference(&real.masks.reply(&expected), &fake.masks.reply(&found)) {
            return Err(report(&format!("seed {seed}, step {step}: {place}"), &request, &expected, &found));
        }
        *tally.entry(expected.code.to_string()).or_default() += 1;
    }
    let (expected, found) = (real.events(kind, &collection).await, fake.events(kind, &collection).await);
    let mut pairs = (0..expected.len().max(found.len()))
        .map(|index| [&expected, &found].map(|events| json!(events.get(index))));
    if let Some(place) = pairs.find_map(|[expected, found]| difference(&expected, &found)) {
        return Err(format!("seed {seed}, events of {kind:?}: {place}"));
    }
    tally.insert("events".into(), expected.len() as u64);
    Ok(tally)
}

fn report(heading: &str, request: &Request, real: &Reply, fake: &Reply) -> String {
    let Request { method, path, content_type, body } = request;
    let [real, fake] = [real, fake].map(|reply| format!("{} {}", reply.code, reply.body));
    format!("{heading}\n  {method} {path} {content_type} {body}\n  real: {real}\n  fake: {fake}")
}

#[tokio::test]
async fn random_requests_get_the_same_answers_and_events() {
    let (real, fake) = (Http::real().await, Http::fake(&FakeServer::new()));
    for crd in definitions() {
        real.install(&crd).await;
        fake.install(&crd).await;
    }
    let (first, count) = (setting("SEED", 0), setting("REQUESTS", 2400) / SEQUENCE);
    let sequences =
        futures::stream::iter(first..first + count).map(|seed| settled_sequence(&real, &fake, seed));
    let (mut tally, mut failures) = (Tally::new(), Vec::new());
    for outcome in sequences.buffer_unordered(12).collect::<Vec<_>>().await {
        match outcome {
            Ok(counts) => {
                counts.into_iter().for_each(|(name, count)| *tally.entry(name).or_default() += count)
            }
            Err(failure) => failures.push(failure),
        }
    }
    println!("{} of {count} sequences of {SEQUENCE} requests differ; the rest had {tally:?}", failures.len());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(["200", "201", "409", "events"].iter().all(|name| tally.contains_key(*name)));
}

/// Drops what no request of these tests sends, and which the real server fills in.
fn without_defaults(value: &mut Value) {
    const FILLED: &str = "status progressDeadlineSeconds revisionHistoryLimit strategy imagePullPolicy dnsPolicy \
        terminationMessagePath terminationMessagePolicy restartPolicy schedulerName securityContext priority \
        terminationGracePeriodSeconds enableServiceLinks preemptionPolicy tolerations clusterIP clusterIPs \
        internalTrafficPolicy ipFamilies ipFamilyPolicy sessionAffinity";
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !FILLED.split(' ').any(|filled| filled == name.trim_start_matches("f:")));
            fields.values_mut().for_each(without_defaults);
        }
        Value::Array(items) => items.iter_mut().for_each(without_defaults),
        _ => {}
    }
}

#[tokio::test]
async fn workloads_agree_in_the_fields_sent_and_their_owners() {
    let (real, fake) = (Http::real().await, Http::fake(&FakeServer::new()));
    let (first, count) = (setting("SEED", 0), setting("REQUESTS", 2400) / SEQUENCE / 2);
    let mut failures = Vec::new();
    for seed in first..first + count {
        let kind = [Kind::Deployment, Kind::Pod, Kind::Service][seed as usize % 3];
        let namespace = format!("workloads-{seed}");
        tokio::join!(real.namespace(&namespace), fake.namespace(&namespace));
        let (mut dice, mut masks) =
            (Dice(fastrand::Rng::with_seed(seed)), [Masks::default(), Masks::default()]);
        for step in 0..20 {
            let request = dice.workload_request(kind, &kind.collection(&namespace));
            let Request { method, path, content_type, body } = &request;
            let expected = real.send(method, path, content_type, body).await;
            let found = fake.send(method, path, content_type, body).await;
            let mut bodies = [masks[0].object(&expected.body), masks[1].object(&found.body)];
            bodies.iter_mut().for_each(without_defaults);
            if let Some(place) =
                difference(&json!([expected.code, bodies[0]]), &json!([found.code, bodies[1]]))
            {
                failures.push(report(
                    &format!("seed {seed}, step {step}: {place}"),
                    &request,
                    &expected,
                    &found,
                ));
                break;
            }
        }
    }
    println!("{} of {count} workload sequences of 20 requests differ", failures.len());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
