//! The benchmark's kube-runtime subject. The protocol is in `bench/README.md`.

mod converge;
mod types;

use std::{
    fmt::Debug,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use clap::{Parser, ValueEnum};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, Resource};
use kube_runtime::{
    Controller, WatchStreamExt,
    controller::{self, Action},
    reflector::{self, Store},
    watcher,
};
use serde::de::DeserializeOwned;

#[derive(Parser)]
struct Args {
    #[arg(long)]
    workload: Workload,
    /// Print `ready` after handling this many objects.
    #[arg(long)]
    objects: usize,
    /// Reconciles at once; 0 is the framework's default, no limit.
    #[arg(long, default_value_t = 0)]
    workers: u16,
    /// No managedFields, needless writes or needless wake-ups.
    #[arg(long)]
    tuned: bool,
    /// How a tuned cache is first filled.
    #[arg(long, default_value = "pages")]
    list: List,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Pods,
    Widgets,
    Converge,
}

#[derive(Clone, Copy, ValueEnum)]
enum List {
    Pages,
    Whole,
    Stream,
}

trait Kind: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Kind for K {}

struct Subject {
    args: Args,
    client: Client,
    handled: AtomicUsize,
}

impl Subject {
    /// To be called once for each object.
    fn count_handled(&self) {
        if self.handled.fetch_add(1, Ordering::Relaxed) + 1 == self.args.objects {
            println!("ready");
        }
    }

    /// A cache without managedFields, and the stream that fills it.
    fn lean_cache<K: Kind>(
        &self,
    ) -> (Store<K>, impl Stream<Item = watcher::Result<watcher::Event<K>>> + use<K>) {
        let config = match self.args.list {
            List::Pages => watcher::Config::default(),
            List::Whole => watcher::Config { page_size: None, ..Default::default() }.any_semantic(),
            List::Stream => watcher::Config::default().streaming_lists(),
        };
        let (store, writer) = reflector::store();
        let events = watcher(Api::<K>::all(self.client.clone()), config).default_backoff();
        (store, events.modify(|object| object.meta_mut().managed_fields = None).reflect(writer))
    }

    async fn run<K: Kind, F: Future<Output = kube::Result<Action>> + Send + 'static, C>(
        &self,
        controller: Controller<K>,
        reconcile: impl FnMut(Arc<K>, Arc<C>) -> F,
        context: Arc<C>,
    ) {
        controller
            .with_config(controller::Config::default().concurrency(self.args.workers))
            .run(reconcile, |_, _, _| Action::requeue(Duration::from_millis(100)), context)
            .for_each(async |result| {
                if let Err(error) = result {
                    eprintln!("{error:?}");
                }
            })
            .await;
    }
}

/// Hands every object of a kind to a reconciler that does nothing.
async fn observe<K: Kind>(subject: Arc<Subject>) {
    let controller = if subject.args.tuned {
        let (store, events) = subject.lean_cache::<K>();
        Controller::for_stream(events.applied_objects(), store)
    } else {
        Controller::new(Api::all(subject.client.clone()), watcher::Config::default())
    };
    let reconcile = async |_, subject: Arc<Subject>| {
        subject.count_handled();
        Ok(Action::await_change())
    };
    subject.run(controller, reconcile, subject.clone()).await;
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    let subject = Arc::new(Subject { args, client: Client::try_default().await?, handled: 0.into() });
    match subject.args.workload {
        Workload::Pods => observe::<Pod>(subject).await,
        Workload::Widgets => observe::<types::Widget>(subject).await,
        Workload::Converge => converge::run(subject).await,
    }
    Ok(())
}
