//! The benchmark's Steersman subject: defaults, and the public API. The protocol is in `bench/README.md`.

#[path = "../../peers/kube/src/types.rs"]
mod types;

use std::{
    collections::{BTreeMap, HashSet},
    io,
    sync::atomic::{AtomicUsize, Ordering},
};

use clap::{Parser, ValueEnum};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use parking_lot::Mutex;
use steersman::{AnyController, Flags, View, prelude::*};
use types::{Owner, OwnerStatus, Widget};

#[derive(Parser)]
struct Args {
    #[arg(long)]
    workload: Workload,
    /// Print `ready` after handling this many objects.
    #[arg(long)]
    objects: usize,
    /// Reconciles at once.
    #[arg(long)]
    workers: Option<usize>,
    /// Work only while holding this Lease in the namespace `default`.
    #[arg(long)]
    lease: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Pods,
    PodViews,
    Widgets,
    Converge,
}

struct Progress {
    remaining: AtomicUsize,
    converged: Mutex<HashSet<String>>,
}

impl Progress {
    /// To be called once for each object.
    fn count_handled(&self) {
        if self.remaining.fetch_sub(1, Ordering::Relaxed) == 1 {
            println!("ready");
        }
    }
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "decoding it is what is measured")]
struct PodView {
    metadata: Named,
    spec: Placed,
    status: Phased,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "as above")]
struct Named {
    name: String,
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "as above")]
struct Placed {
    node_name: Option<String>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "as above")]
struct Phased {
    phase: String,
}

async fn observe<V: View>(_: Obj<V>, cx: Ctx<Progress>) -> steersman::Result<Action> {
    cx.state().count_handled();
    Ok(Action::Done)
}

async fn converge(owner: Obj<Owner>, cx: Ctx<Progress>) -> steersman::Result<Action> {
    let name = owner.name().to_owned();
    let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
    let data = Some([("message".into(), owner.spec.message.clone())].into());
    cx.apply_owned(&owner, ConfigMap { metadata, data, ..Default::default() }).await?;
    let status = OwnerStatus { config_map: name, observed_generation: Some(owner.generation()) };
    cx.edit_status(&owner, |old| *old = status).await?;
    if cx.state().converged.lock().insert(owner.uid().to_owned()) {
        cx.state().count_handled();
    }
    Ok(Action::Done)
}

impl Args {
    fn configure<V: View>(&self, controller: Controller<Obj<V>, Progress>) -> AnyController {
        let progress = Progress { remaining: self.objects.into(), converged: Mutex::default() };
        self.workers.into_iter().fold(controller, Controller::concurrency).state(progress)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    let controller = match args.workload {
        Workload::Pods => args.configure(Controller::new("pod", kind::<Pod>(), observe)),
        Workload::PodViews => {
            args.configure(Controller::new("pod", kind::<Pod>().view::<PodView>(), observe))
        }
        Workload::Widgets => args.configure(Controller::new("widget", kind::<Widget>(), observe)),
        Workload::Converge => {
            args.configure(Controller::new("owner", kind::<Owner>(), converge).owns(kind::<ConfigMap>()))
        }
    };
    let election = args.lease.iter().flat_map(|lease| ["--leader-elect", "--leader-election-id", lease]);
    let flags = Flags::from_args(election.chain(["--health-probe-bind-address=0"]))?;
    Ok(Operator::new("bench").controller(controller).run(flags).await?)
}
