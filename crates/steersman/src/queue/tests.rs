use std::collections::{HashMap, HashSet};

use super::*;
use crate::object::Key;

const SECOND: Duration = Duration::from_secs(1);

fn job(name: impl ToString) -> Job {
    Job::new(Key::named(name.to_string()))
}

fn schedule() -> (Schedule, Instant) {
    (Schedule::new("test", Backoff::RECONCILE), Instant::now())
}

fn event(stamp: u64) -> Wake {
    Wake { stamp: Some(stamp), ..Wake::new(Cause::Source) }
}

#[test]
fn a_key_woken_while_running_runs_once_more() {
    let (mut schedule, now) = schedule();
    schedule.wake(job("a"), event(1), now);
    schedule.wake(job("a"), event(2), now);
    assert_eq!(schedule.start(now).unwrap().causes.len(), 2);
    schedule.wake(job("a"), event(3), now);
    assert!(schedule.start(now).is_none());
    schedule.finish(&job("a"), Next::Done, None, vec![], now);
    assert!(schedule.start(now).is_some());
    schedule.finish(&job("a"), Next::Done, None, vec![], now);
    assert!(schedule.start(now).is_none());
}

#[test]
fn a_requeue_is_a_cause_only_if_it_fell_due() {
    let (mut schedule, now) = schedule();
    schedule.wake(job("a"), event(1), now);
    schedule.start(now).unwrap();
    schedule.finish(&job("a"), Next::After(SECOND), None, vec![], now);
    schedule.wake(job("a"), event(2), now);
    assert!(matches!(schedule.start(now).unwrap().causes[..], [Cause::Source]));
    schedule.finish(&job("a"), Next::After(SECOND), None, vec![], now);
    schedule.promote(now + SECOND);
    assert!(matches!(schedule.start(now + SECOND).unwrap().causes[..], [Cause::Requeue]));
}

#[test]
fn failures_double_the_delay_and_own_writes_do_not_shorten_it() {
    let (mut schedule, mut now) = schedule();
    schedule.wake(job("a"), event(0), now);
    for (write, millis) in [(1, 5), (2, 10), (3, 20)] {
        schedule.start(now).unwrap();
        schedule.wake(job("a"), event(write), now);
        schedule.finish(&job("a"), Next::Retry, None, vec![write], now);
        schedule.wake(job("a"), event(write), now);
        assert!(schedule.start(now).is_none());
        now += Duration::from_millis(millis);
        assert_eq!(schedule.next_due(), Some(now));
        schedule.promote(now);
    }
    schedule.start(now).unwrap();
    schedule.finish(&job("a"), Next::Retry, None, vec![4], now);
    schedule.wake(job("a"), event(99), now);
    assert!(schedule.start(now).is_some(), "someone else's write runs it at once");
}

#[test]
fn a_key_that_only_wakes_itself_is_slowed_after_a_few_dozen_steps() {
    let (mut schedule, now) = schedule();
    schedule.wake(job("a"), event(0), now);
    let mut passes = 0;
    while schedule.start(now).is_some() && passes < 1000 {
        passes += 1;
        schedule.wake(job("a"), event(passes), now);
        schedule.finish(&job("a"), Next::Done, None, vec![passes], now);
    }
    assert_eq!(passes, u64::from(FREE_ECHOES));
    assert!(schedule.next_due().is_some());
}

#[test]
fn fresh_events_go_first_and_the_backlog_still_moves() {
    let (mut schedule, now) = schedule();
    (0..100).for_each(|i| schedule.wake(job(format!("old-{i}")), Wake::new(Cause::Start), now));
    (0..100).for_each(|i| schedule.wake(job(format!("new-{i}")), event(i), now));
    let order: Vec<_> = (0..8).map(|_| schedule.start(now).unwrap().job.to_string()).collect();
    assert_eq!(order, ["new-0", "new-1", "new-2", "old-0", "new-3", "new-4", "new-5", "old-1"]);
}

#[test]
fn random_use_loses_no_key_and_never_runs_one_twice() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut schedule, mut now) = schedule();
        let (mut running, mut owed) = (HashSet::new(), HashMap::new());
        for step in 0..3000 {
            let draining = step >= 2000;
            let key = job(rng.u8(..30));
            match rng.u8(..4) {
                0 if !draining => {
                    let wake = Wake { priority: rng.i32(-2..2), delay: SECOND * rng.u32(..2), ..event(step) };
                    owed.insert(key.clone(), step);
                    schedule.wake(key, wake, now);
                }
                1 => now += SECOND * 100,
                2 => {
                    for key in running.drain() {
                        let next = [Next::Done, Next::Retry, Next::After(Duration::MAX), Next::After(SECOND)];
                        let next = if draining { Next::Done } else { next[rng.usize(..4)] };
                        if matches!(next, Next::Retry | Next::After(SECOND)) {
                            owed.insert(job(&key), step);
                        }
                        schedule.finish(&job(key), next, None, vec![], now);
                    }
                }
                _ => {
                    schedule.promote(now);
                    if let Some(started) = schedule.start(now) {
                        owed.remove(&started.job);
                        assert!(running.insert(started.job.to_string()), "seed {seed}");
                    }
                }
            }
        }
        assert!(owed.is_empty(), "seed {seed}: {owed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn moving_the_clock_fires_requeues() {
    let clock = Clock::default();
    let queue = Queue::new("test", clock.clone(), Backoff::RECONCILE, Duration::ZERO);
    queue.set_open(true);
    queue.wake(job("a"), event(1));
    queue.finish(&queue.next().await.job, Next::After(SECOND * 3600), None, vec![]);
    let started = Instant::now();
    let jump = async {
        tokio::time::sleep(SECOND).await;
        clock.advance(SECOND * 3600);
        queue.next().await
    };
    tokio::select! {
        _ = jump => assert!(started.elapsed() < SECOND * 2),
        () = queue.run_timers() => unreachable!(),
    }
}
