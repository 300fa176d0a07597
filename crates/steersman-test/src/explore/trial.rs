//! One run of a scenario, with or without faults.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use steersman::{Kind, Operator, Query, Reason};
use tokio::task::JoinSet;

use super::{fault::Fault, state::State};
use crate::{
    Run, TestCluster,
    cluster::Server,
    error::{Context, Error, Result},
    proxy::Request,
};

/// The state is taken once it has stayed the same for this long.
const STILL: Duration = Duration::from_secs(60);
const MOST_LOOKS: usize = 10;

pub(super) type Factory = Arc<dyn Fn() -> Operator + Send + Sync>;
type Observer = Box<dyn Fn() -> serde_json::Result<Value> + Send>;

/// What an [`Exploration`](super::Exploration) gives its scenario each time: a new cluster, and some faults.
#[derive(Clone)]
pub struct Trial(Arc<Inner>);

struct Inner {
    cluster: TestCluster,
    faults: Vec<Fault>,
    struck: Arc<Mutex<Vec<String>>>,
    run: Mutex<Option<Run>>,
    injectors: Mutex<JoinSet<Result<()>>>,
    observers: Mutex<Vec<(String, Observer)>>,
}

impl Trial {
    pub(super) fn new(cluster: TestCluster, faults: Vec<Fault>, struck: Arc<Mutex<Vec<String>>>) -> Self {
        let (run, injectors, observers) = Default::default();
        Self(Arc::new(Inner { cluster, faults, struck, run, injectors, observers }))
    }

    /// The cluster, for what must be there before the operator starts.
    pub fn cluster(&self) -> &TestCluster {
        &self.0.cluster
    }

    /// Starts the operator under test, as [`TestCluster::start`] does. Fails if called twice.
    ///
    /// `operator` is called again after each crash. What it creates is lost in a crash; what it
    /// captures, such as a mock of a cloud, survives.
    pub async fn start(&self, operator: impl Fn() -> Operator + Send + Sync + 'static) -> Result<Run> {
        let (first, factory): (_, Factory) = (operator(), Arc::new(operator));
        let run = Run::install(self.0.cluster.clone(), &first).await?;
        if self.0.run.lock().replace(run.clone()).is_some() {
            return Err(Error::Usage("a trial has one operator; start others on its `cluster()`".into()));
        }
        for fault in self.0.faults.iter().cloned() {
            self.0.injectors.lock().spawn(fault.arm(run.clone(), factory.clone(), self.0.struck.clone()));
        }
        run.launch(first, Some(run.undisturbed_client()?)).await?;
        Ok(run)
    }

    /// Adds something outside the cluster to the end state. `read` is called once the operator has settled.
    pub fn observe<T: Serialize>(&self, name: &str, read: impl Fn() -> T + Send + 'static) {
        self.0.observers.lock().push((name.to_owned(), Box::new(move || serde_json::to_value(read()))));
    }

    /// The end state, and the requests that led to it.
    pub(super) async fn finish(&self, ignored: &[String]) -> Result<(State, Vec<Request>)> {
        let run = self.0.run.lock().clone();
        let run = run.ok_or_else(|| Error::Usage("the scenario did not call `trial.start`".into()))?;
        let mut earlier = None;
        for _ in 0..MOST_LOOKS {
            let settled = run.settle().await;
            while let Some(injected) = self.0.injectors.lock().try_join_next() {
                injected.cannot("inject a fault")??;
            }
            settled?;
            let (state, requests) = (self.state(ignored).await?, run.traffic().requests());
            match earlier.take() {
                Some((before, requests)) if before == state => return Ok((state, requests)),
                _ => earlier = Some((state, requests)),
            }
            tokio::time::sleep(STILL).await;
        }
        let (before, now) = (earlier.map(|(state, _)| state), self.state(ignored).await?);
        let changes = before.iter().flat_map(|before| now.differences(before)).collect::<Vec<_>>();
        Err(Error::Unmet(format!("the state never stops changing:\n  {}", changes.join("\n  "))))
    }

    async fn state(&self, ignored: &[String]) -> Result<State> {
        let (admin, mut objects) = (self.0.cluster.client()?, Vec::new());
        let kinds =
            if let Server::Memory(memory) = &self.0.cluster.server { memory.kinds.all() } else { Vec::new() };
        for gvk in kinds {
            match admin.of(Kind::from(gvk)).list(Query::all()).await {
                Err(error) if error.reason() == Reason::UnknownKind => {}
                list => objects.extend(list?.iter().map(|object| Value::clone(object))),
            }
        }
        let observers = self.0.observers.lock();
        let observed =
            observers.iter().map(|(name, read)| Ok((name.clone(), read().cannot(format!("encode {name}"))?)));
        Ok(State::new(objects, observed.collect::<Result<_>>()?, ignored))
    }
}
