use std::time::Duration;

use steersman::{Reason, Task, prelude::*, terminal};
use steersman_test::eventually;

use super::{direct, holder, shows, start};
use crate::support::{Fixture, Notes, Result, Widget};

#[tokio::test]
async fn only_tasks_without_leadership_run_on_a_standby() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let leader = start(&f, Operator::new("leader"), &direct(&f)?, &["--leader-elect"]).await?;
    eventually("leadership", async || leader.is_leader()).await?;
    let writer = |name: &'static str| {
        let (notes, map) = (notes.clone(), f.config_map(name, ""));
        move |cx: steersman::TaskCtx| {
            let (notes, map) = (notes.clone(), map.clone());
            async move { cx.create(map).await.map(|_| notes.add(name)) }
        }
    };
    let operator = Operator::new("standby").task(Task::leader("a", writer("leading")));
    let standby = start(&f, operator, &f.client, &["--leader-elect"]).await?;
    standby.spawn_task(Task::everywhere("b", writer("anywhere")))?;
    assert!(standby.spawn_task(Task::everywhere("b", writer("twice"))).is_err());
    notes.wait_for("anywhere").await?;
    shows(&standby, "/statusz", &holder(&f).await?).await?;
    assert_eq!(notes.all(), ["anywhere"]);

    leader.stop().await?;
    notes.wait_for("leading").await?;
    standby.stop().await?;
    assert!(standby.spawn_task(Task::everywhere("c", writer("late"))).is_err());
    assert_eq!(notes.all(), ["anywhere", "leading"]);
    Ok(())
}

#[tokio::test]
async fn a_failed_task_starts_again_until_its_error_is_terminal() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    let runs = notes.clone();
    let task = Task::everywhere("flaky", move |_| {
        runs.add("run");
        let run = runs.count("run");
        async move {
            match run {
                1 => Err(anyhow::anyhow!("passing")),
                2 => panic!("passing too"),
                _ => Err(terminal("no licence").into()),
            }
        }
    });
    let manager = start(&f, Operator::new("flaky").task(task), &f.client, &[]).await?;
    assert_eq!(manager.failed().await.to_string(), "task flaky failed: no licence");
    assert_eq!((manager.problems(), notes.count("run")), (vec!["task flaky failed: no licence".into()], 3));
    Ok(())
}

#[tokio::test]
async fn tasks_start_on_a_warm_cache_and_keep_it_until_they_stop() -> Result {
    let (f, notes) = (Fixture::new().await?, Notes::default());
    f.other.create(f.widget("a")).await?;
    let _slow = f.proxy.on(|request| request.is_list()).times(1).delay(Duration::from_millis(300));
    let idle = Controller::new("warm", kind::<Widget>(), async |_, _: Ctx| Result::Ok(Action::Done));
    let own = (notes.clone(), f.key("a"));
    let reader = Task::everywhere("reader", move |cx| {
        let (notes, key) = own.clone();
        async move {
            notes.add(cx.get::<Widget>(key.clone()).await?.name());
            cx.cancelled().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            notes.add(cx.get::<Widget>(key).await?.name());
            Result::Ok(())
        }
    });
    let deaf = Task::leader("deaf", |_| std::future::pending::<Result>());
    let operator = Operator::new("warm").controller(idle).task(reader).task(deaf);
    let manager = start(&f, operator, &f.client, &["--graceful-shutdown-timeout=500ms"]).await?;
    notes.wait_for("a").await?;

    let error = manager.stop().await.unwrap_err();
    assert!(error.reason() == Reason::Timeout && error.to_string().contains("task deaf"), "{error}");
    assert_eq!(notes.all(), ["a", "a"]);
    assert!(f.proxy.matching(|request| request.is_get()).is_empty());
    eventually("the watch to close", async || f.proxy.open_watches("widgets").is_empty()).await?;
    assert!(super::probe(&manager, "/healthz").await.is_err());
    Ok(())
}
