//! The faults to try, and how each is injected.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::trial::Factory;
use crate::{Run, error::Result, proxy::Request};

/// Long enough for the test to take its next steps while the operator is behind.
const USUAL_LENGTH: Duration = Duration::from_secs(5);

/// The `nth` request of a sort. Names would not do, since generated ones differ from run to run.
#[derive(Clone, Debug)]
struct Call {
    sort: String,
    nth: usize,
}

fn sort(request: &Request) -> String {
    let verb = match () {
        () if request.is_watch() => "WATCH",
        () if request.is_list() => "LIST",
        () => request.method.as_str(),
    };
    match (request.resource(), request.subresource()) {
        ("", _) => format!("{verb} {}", request.path),
        (resource, "") => format!("{verb} {resource}"),
        (resource, subresource) => format!("{verb} {resource}/{subresource}"),
    }
}

#[derive(Clone, Debug)]
enum Effect {
    CrashAfter,
    CrashBefore,
    LoseReply,
    Fail,
    Delay,
    HoldWatch(String),
    CutWatch(String),
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    call: Call,
    effect: Effect,
    length: Duration,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (call, length) = (format!("{} #{}", self.call.sort, self.call.nth), self.length);
        match &self.effect {
            Effect::CrashAfter => write!(f, "crash after {call}, and stay down for {length:?}"),
            Effect::CrashBefore => write!(f, "crash before {call}, and stay down for {length:?}"),
            Effect::LoseReply => write!(f, "lose the reply to {call}"),
            Effect::Fail => write!(f, "fail {call} with 500"),
            Effect::Delay => write!(f, "delay {call} by {length:?}"),
            Effect::HoldWatch(on) => write!(f, "from {call}, hold the watch on {on} for {length:?}"),
            Effect::CutWatch(on) => write!(f, "from {call}, lose {length:?} of the watch on {on} and relist"),
        }
    }
}

/// Every single fault that fits the requests of a clean run.
pub(super) fn singles(requests: &[Request]) -> Vec<Fault> {
    let watched: BTreeSet<_> = requests.iter().filter(|r| r.is_watch()).map(Request::resource).collect();
    let (mut counts, mut faults) = (BTreeMap::new(), Vec::new());
    for request in requests.iter().filter(|request| request.resource() != "events") {
        let nth = counts.entry(sort(request)).or_insert(0);
        *nth += 1;
        let mut effects = vec![Effect::Fail, Effect::Delay];
        if request.is_write() {
            effects.extend([Effect::CrashAfter, Effect::CrashBefore, Effect::LoseReply]);
            effects.extend(watched.iter().map(|&on| Effect::HoldWatch(on.into())));
            effects.extend(watched.iter().map(|&on| Effect::CutWatch(on.into())));
        }
        let call = Call { sort: sort(request), nth: *nth };
        faults.extend(effects.into_iter().map(|effect| Fault {
            call: call.clone(),
            effect,
            length: USUAL_LENGTH,
        }));
    }
    // The order of concurrent requests must not change what a seed means.
    faults.sort_by_cached_key(ToString::to_string);
    faults
}

/// Two or three of `singles` at once, each of a random length.
pub(super) fn mixture(singles: &[Fault], random: &mut fastrand::Rng) -> Vec<Fault> {
    let count = random.usize(2..=3);
    let chosen = random.choose_multiple(singles.iter().cloned(), count).into_iter();
    chosen.map(|fault| Fault { length: Duration::from_millis(1 << random.u32(0..14)), ..fault }).collect()
}

impl Fault {
    /// Sets the trap at once. The future springs it when its call comes, and notes that in `struck`.
    pub(super) fn arm(
        self,
        run: Run,
        operator: Factory,
        struck: Arc<Mutex<Vec<String>>>,
    ) -> impl Future<Output = Result<()>> {
        let (tell, mut reached) = watch::channel(None);
        let (call, seen) = (self.call.clone(), Mutex::new(Vec::new()));
        let at_call = run.traffic().on(move |request| {
            let mut seen = seen.lock();
            if seen.len() < call.nth && !seen.contains(&request.id) && sort(request) == call.sort {
                seen.push(request.id);
            }
            let it = seen.get(call.nth - 1) == Some(&request.id);
            it.then(|| tell.send_replace(Some(request.path.clone()))).is_some()
        });
        let trap = match self.effect {
            // A rule on replies is first consulted when the server has acted.
            Effect::CrashAfter => at_call.hold(),
            Effect::LoseReply => at_call.lose_reply(),
            Effect::Fail => at_call.fail(500, "InternalError"),
            _ => at_call.hang(),
        };
        async move {
            let Ok(path) = reached.wait_for(Option::is_some).await.map(|path| path.clone()) else {
                return Ok(());
            };
            struck.lock().push(format!("{self} ({})", path.unwrap_or_default()));
            run.disturbances().fetch_add(1, Ordering::SeqCst);
            let outcome = self.strike(&run, trap, operator).await;
            run.disturbances().fetch_sub(1, Ordering::SeqCst);
            outcome
        }
    }

    async fn strike(&self, run: &Run, trap: crate::proxy::Rule, operator: Factory) -> Result<()> {
        match &self.effect {
            Effect::LoseReply | Effect::Fail => {}
            Effect::Delay => sleep(self.length).await,
            // Another fault at the same call has it down already, and will start it.
            Effect::CrashAfter | Effect::CrashBefore if run.manager().is_none() => sleep(self.length).await,
            Effect::CrashAfter | Effect::CrashBefore => {
                run.crash();
                sleep(self.length).await;
                drop(trap);
                run.launch(operator(), Some(run.undisturbed_client()?)).await?;
            }
            Effect::HoldWatch(on) | Effect::CutWatch(on) => {
                let watches = || {
                    let on = on.clone();
                    run.traffic().on(move |request| request.is_watch() && request.resource() == on)
                };
                let held = watches().hold();
                drop(trap);
                sleep(self.length).await;
                if matches!(self.effect, Effect::CutWatch(_)) {
                    let _expired = watches().times(watches().cut()).fail(410, "Expired");
                    drop(held);
                    sleep(USUAL_LENGTH).await;
                }
            }
        }
        Ok(())
    }
}
