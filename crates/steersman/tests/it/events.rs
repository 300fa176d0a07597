//! The event recorder.

use std::time::{Duration, Instant};

use k8s_openapi::api::{core::v1::ConfigMap, events::v1::Event as Stored, rbac::v1::ClusterRole};
use steersman::{Clock, LeaderElection, Task, metrics, prelude::*};
use steersman_test::{eventually, proxy::Request};

use crate::support::{Fixture, Notes, Result, Widget};

/// A manager with no controllers, its clock, and an object to record events about.
async fn start(name: &str) -> Result<(Fixture, Manager, Clock, Obj<ConfigMap>)> {
    let (fixture, clock) = (Fixture::new().await?, Clock::default());
    let manager = Manager::builder(name, fixture.client.clone()).clock(clock.clone()).start().await?;
    let subject = fixture.other.create(fixture.config_map("subject", "")).await?;
    Ok((fixture, manager, clock, subject))
}

async fn stored(fixture: &Fixture) -> Result<Vec<Stored>> {
    Ok(fixture.other.list::<Stored>(Query::all()).await?.iter().map(|event| (**event).clone()).collect())
}

async fn counts(fixture: &Fixture) -> Result<Vec<i32>> {
    Ok(stored(fixture).await?.iter().map(|event| event.series.as_ref().map_or(1, |s| s.count)).collect())
}

async fn wait_for_counts(fixture: &Fixture, wanted: &[i32]) -> Result {
    let same = async || counts(fixture).await.map(|counts| counts == wanted);
    Ok(eventually(format!("events with counts {wanted:?}"), same).await?)
}

fn is_event(request: &Request) -> bool {
    request.resource() == "events"
}

#[tokio::test]
async fn a_reconcile_records_an_event() -> Result {
    let fixture = Fixture::new().await?;
    let widget = fixture.other.create(fixture.widget("a")).await?;
    let child = fixture.other.create(fixture.config_map("child", "")).await?;
    let reconcile = async |widget: Obj<Widget>, cx: Ctx| {
        let child = cx.get::<ConfigMap>(widget.sibling("child")).await?;
        cx.event(&widget, Event::warning("Timeout", "it took too long").action("Paint").related(&child));
        anyhow::Ok(Action::Done)
    };
    let _manager = fixture.run(Controller::new("recording", kind::<Widget>(), reconcile)).await?;

    wait_for_counts(&fixture, &[1]).await?;
    let event = serde_json::to_value(&stored(&fixture).await?[0])?;
    for (path, value) in [
        ("/type", "Warning"),
        ("/reason", "Timeout"),
        ("/note", "it took too long"),
        ("/action", "Paint"),
        ("/reportingController", "test/recording"),
        ("/regarding/apiVersion", "test.example.com/v1"),
        ("/regarding/kind", "Widget"),
        ("/regarding/name", "a"),
        ("/regarding/uid", widget.uid()),
        ("/related/uid", child.uid()),
    ] {
        assert_eq!(event.pointer(path), Some(&value.into()), "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn repeats_are_counted_across_versions_and_other_notes_are_kept() -> Result {
    let (fixture, manager, clock, subject) = start("repeats").await?;
    let record = |subject, note| manager.recorder().event(subject, Event::normal("Seen", note));
    record(&subject, "one");
    wait_for_counts(&fixture, &[1]).await?;
    let changed = fixture.other.edit(&subject, |map| map.data = None).await?;
    record(&changed, "one");
    wait_for_counts(&fixture, &[2]).await?;
    (0..500).for_each(|_| record(&changed, "one"));
    record(&changed, "two");
    wait_for_counts(&fixture, &[2, 1]).await?;
    clock.advance(Duration::from_secs(60));
    wait_for_counts(&fixture, &[502, 1]).await?;
    assert_eq!(fixture.proxy.writes().len(), 4);
    Ok(())
}

#[tokio::test]
async fn an_expired_event_is_made_again_with_its_count() -> Result {
    let (fixture, manager, _, subject) = start("expired").await?;
    manager.recorder().event(&subject, Event::normal("Seen", ""));
    wait_for_counts(&fixture, &[1]).await?;
    fixture.other.delete(&fixture.other.list::<Stored>(Query::all()).await?[0]).await?;
    manager.recorder().event(&subject, Event::normal("Seen", ""));
    wait_for_counts(&fixture, &[2]).await
}

#[tokio::test]
async fn a_flood_is_cut_off_and_hides_no_other_reason() -> Result {
    let (fixture, manager, _, subject) = start("flood").await?;
    (0..1000).for_each(|n| manager.recorder().event(&subject, Event::normal("Tried", format!("try {n}"))));
    manager.recorder().event(&subject, Event::normal("Succeeded", ""));
    manager.stop().await?;

    let reasons: Vec<_> = stored(&fixture).await?.into_iter().filter_map(|event| event.reason).collect();
    assert_eq!((reasons.len(), reasons[25].as_str()), (26, "Succeeded"));
    assert!(
        metrics::render().contains(r#"steersman_events_dropped_total{reporter="flood",cause="flood"} 975"#)
    );
    Ok(())
}

#[tokio::test]
async fn any_text_passes_the_servers_validation() -> Result {
    let (fixture, manager, _, subject) = start(&format!("My Operator!/_{}", "é x".repeat(25))).await?;
    let long_name = fixture.other.create(fixture.config_map(&"n".repeat(253), "")).await?;
    let admin = Client::new(fixture.plane.config())?;
    let role = admin.get::<ClusterRole>("system:node").await?;
    let long = "日本語".repeat(1000);
    manager.recorder().event(&subject, Event::warning(&long, &long).action(&long));
    manager.recorder().event(&long_name, Event::normal("", "").action(""));
    manager.recorder().event(&role, Event::normal("Seen", &fixture.namespace));
    manager.stop().await?;

    let events = stored(&fixture).await?;
    assert_eq!(events.len(), 2, "{:?}", fixture.proxy.writes());
    assert_eq!(events[1].note, Some(format!("{}…", &long[..1020])));
    let in_default = admin.list::<Stored>(Query::namespace("default")).await?;
    assert!(in_default.iter().any(|event| event.note.as_ref() == Some(&fixture.namespace)));
    Ok(())
}

#[tokio::test]
async fn failures_are_retried_and_a_lost_reply_makes_no_duplicate() -> Result {
    let (fixture, manager, clock, subject) = start("retries").await?;
    let _down = fixture.proxy.on(is_event).times(2).fail(503, "ServiceUnavailable");
    let _lost = fixture.proxy.on(|request| is_event(request) && request.id == 2).lose_reply();
    manager.recorder().event(&subject, Event::normal("Seen", ""));
    let statuses = || fixture.proxy.writes().iter().filter_map(|request| request.status).collect::<Vec<_>>();
    eventually("the fourth try", async || {
        clock.advance(Duration::from_secs(1));
        statuses() == [503, 503, 201, 409]
    })
    .await?;
    assert_eq!(counts(&fixture).await?, [1]);
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_is_logged_once() -> Result {
    let (logs, _guard) = Notes::of_logs();
    let (fixture, _, _, subject) = start("unused").await?;
    let nobody = Client::new(fixture.plane.user("nobody", &[])?)?;
    let manager = Manager::builder("forbidden", nobody).start().await?;
    (0..10).for_each(|n| manager.recorder().event(&subject, Event::normal("Seen", n.to_string())));
    manager.stop().await?;
    assert_eq!(logs.count("cannot create resource \"events\""), 1, "{:#?}", logs.all());
    Ok(())
}

#[tokio::test]
async fn stopping_flushes_the_counts() -> Result {
    let (fixture, manager, _, subject) = start("flush").await?;
    for count in 1..=2 {
        manager.recorder().event(&subject, Event::normal("Seen", ""));
        wait_for_counts(&fixture, &[count]).await?;
    }
    (0..5).for_each(|_| manager.recorder().event(&subject, Event::normal("Seen", "")));
    manager.stop().await?;
    assert_eq!(counts(&fixture).await?, [7]);
    Ok(())
}

#[tokio::test]
async fn a_leaders_last_events_are_sent_before_it_lets_go_of_the_lease() -> Result {
    let (fixture, _, _, subject) = start("unused").await?;
    let _slow = fixture.proxy.on(is_event).delay(Duration::from_millis(100));
    let started = Notes::default();
    let notes = started.clone();
    let farewell = Task::leader("farewell", move |cx| {
        let (subject, notes) = (subject.clone(), notes.clone());
        async move {
            notes.add("started");
            cx.cancelled().await;
            cx.event(&subject, Event::normal("Stopping", ""));
            anyhow::Ok(())
        }
    });
    let election = LeaderElection::new("events").namespace(&fixture.namespace);
    let manager = Manager::builder("leader", fixture.client.clone()).leader_election(election);
    let manager = manager.task(farewell).start().await?;
    started.wait_for("started").await?;
    manager.stop().await?;
    assert_eq!(stored(&fixture).await?[0].reporting_controller.as_deref(), Some("leader/farewell"));
    Ok(())
}

#[tokio::test]
async fn a_silent_server_holds_up_neither_recording_nor_stopping() -> Result {
    let (fixture, manager, _, subject) = start("silent").await?;
    let hang = fixture.proxy.on(is_event).hang();
    (0..1500).for_each(|n| manager.recorder().event(&subject, Event::normal(&format!("Reason{n}"), "")));
    assert!(metrics::render().contains(r#"dropped_total{reporter="silent",cause="overflow"} 500"#));
    eventually("a request", async || hang.hits() > 0).await?;

    let began = Instant::now();
    manager.stop().await?;
    assert!(began.elapsed() < Duration::from_secs(12), "{:?}", began.elapsed());
    assert!(hang.hits() <= 4);
    Ok(())
}
