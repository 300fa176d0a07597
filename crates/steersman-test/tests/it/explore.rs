//! Three planted bugs, each beside its correction.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use steersman::prelude::*;
use steersman_test::{Error, Exploration, Explored, Trial, condition};

use crate::{
    cluster::{THEME, blog, sites},
    site::{Site, operator},
};

/// The names of buckets outside the cluster, which outlive a crash.
type Cloud = Arc<Mutex<BTreeSet<String>>>;

async fn set_ready(site: &Obj<Site>, cx: &Client) -> Result<Action> {
    cx.edit_status(site, |status| status.conditions.set("Ready", true, "Done")).await?;
    Ok(Action::Done)
}

fn explore(how: Exploration, delete: bool, make: fn(Cloud) -> Operator) -> Result<Explored, Error> {
    how.run(async |trial: Trial| {
        let cloud = Cloud::default();
        let seen = cloud.clone();
        trial.observe("buckets", move || seen.lock().len());
        let run = trial.start(move || make(cloud.clone())).await?;
        let site = run.wait_for(&run.create(blog()).await?, condition("Ready")).await?;
        if delete {
            run.delete(&site).await?;
            run.wait_gone(&site).await?;
        }
        anyhow::Ok(())
    })
}

/// The bug is found, its step repeats it, and the correction passes every step.
fn check(
    delete: bool,
    planted: fn(Cloud) -> Operator,
    corrected: fn(Cloud) -> Operator,
    symptom: &str,
) -> String {
    let error = explore(Exploration::new().seed(7), delete, planted).unwrap_err();
    println!("{error}");
    let Error::Fault { seed: 7, step, problem, .. } = &error else { unreachable!("{error}") };
    assert!(problem.contains(symptom), "{error}");
    assert!(error.to_string().ends_with(&format!("STEERSMAN_SEED=7 STEERSMAN_STEP={step}")));
    let again = explore(Exploration::new().seed(7).step(*step), delete, planted).unwrap_err();
    assert_eq!(again.to_string(), error.to_string());

    let explored = explore(Exploration::new().seed(7), delete, corrected).unwrap();
    println!("{explored:?}");
    assert!(
        explored.steps > 30 && explored.faults >= explored.steps && explored.skipped == 0,
        "{explored:?}"
    );
    error.to_string()
}

#[test]
fn finds_a_duplicate_child_after_a_crash() {
    async fn add_page(site: &Obj<Site>, cx: &Client) -> Result<()> {
        let metadata = ObjectMeta {
            name: None,
            generate_name: Some("page-".into()),
            labels: Some([("site".into(), site.name().into())].into()),
            ..site.child("page")
        };
        Ok(cx.create(ConfigMap { metadata, ..Default::default() }).await.map(drop)?)
    }
    fn pages(trusts_its_memory: bool) -> Operator {
        let reconcile = move |site: Obj<Site>, cx: Ctx<Mutex<BTreeSet<Key>>>| async move {
            let is_new = trusts_its_memory && cx.state().lock().insert(site.key());
            let its_own = Query::namespace(site.namespace()).label("site", site.name());
            if is_new || cx.list::<ConfigMap>(its_own).await?.is_empty() {
                add_page(&site, &cx).await?;
            }
            set_ready(&site, &cx).await
        };
        let pages = Controller::new("pages", kind::<Site>(), reconcile).owns(kind::<ConfigMap>());
        Operator::new("pages").crd::<Site>().controller(pages.state(Mutex::default()))
    }
    let error = check(false, |_| pages(true), |_| pages(false), "page-*: 2 of them, but 1 in the clean run");
    assert!(error.contains(": crash "), "{error}");
}

async fn ensure_bucket(site: Obj<Site>, cx: Ctx<Cloud>) -> Result<Action> {
    cx.state().lock().insert(site.uid().into());
    set_ready(&site, &cx).await
}

async fn remove_bucket(site: Obj<Site>, cx: Ctx<Cloud>) -> Result<Action> {
    cx.state().lock().remove(site.uid());
    Ok(Action::Done)
}

fn buckets(controller: Controller<Obj<Site>, Cloud>, cloud: Cloud) -> Operator {
    Operator::new("buckets").crd::<Site>().controller(controller.state(cloud))
}

fn careful(cloud: Cloud) -> Operator {
    let controller = Controller::new("buckets", kind::<Site>(), ensure_bucket);
    buckets(controller.finalizer("example.com/bucket", remove_bucket), cloud)
}

#[test]
fn finds_a_leaked_outside_resource() {
    // The bucket's random name is known only once it has been written to the Site.
    let planted = |cloud| {
        let create = async |site: Obj<Site>, cx: Ctx<Cloud>| {
            if site.label("bucket").is_none() {
                let name = format!("b{}", fastrand::u32(..));
                cx.state().lock().insert(name.clone());
                cx.edit(&site, |site| site.metadata.labels = Some([("bucket".into(), name)].into())).await?;
            }
            set_ready(&site, &cx).await
        };
        let remove = async |site: Obj<Site>, cx: Ctx<Cloud>| {
            cx.state().lock().remove(site.label("bucket").unwrap_or_default());
            anyhow::Ok(Action::Done)
        };
        buckets(
            Controller::new("buckets", kind::<Site>(), create).finalizer("example.com/bucket", remove),
            cloud,
        )
    };
    check(true, planted, careful, "buckets is 1, but 0 in the clean run");
}

#[test]
fn finds_a_missed_deletion() {
    let planted = |cloud| {
        buckets(Controller::new("buckets", kind::<Site>(), ensure_bucket).on_gone(remove_bucket), cloud)
    };
    check(true, planted, careful, "buckets is 1, but 0 in the clean run");
}

#[test]
fn the_quickstart_survives_every_fault() -> Result<()> {
    let explored = Exploration::new().run(async |trial: Trial| {
        let run = trial.start(operator).await?;
        let site = run.wait_for(&run.create(blog()).await?, condition("Ready").is_false()).await?;
        run.apply_yaml(THEME).await?;
        run.wait_for(&site, condition("Ready")).await?;
        run.delete(&run.get::<ConfigMap>("blog-page").await?).await?;
        run.assert_stable().await
    })?;
    println!("{explored:?}");
    assert!(explored.faults > 50, "{explored:?}");
    Ok(())
}

#[test]
fn a_scenario_that_cannot_be_judged_is_refused() {
    let random = |_| {
        sites("random", async |site, cx| {
            if site.label("luck").is_none() {
                let labels = [("luck".into(), fastrand::u64(..).to_string())].into();
                cx.edit(&site, |site| site.metadata.labels = Some(labels)).await?;
            }
            set_ready(&site, &cx).await
        })
    };
    let few = || Exploration::new().most_singles(2).mixtures(0);
    let error = explore(few(), false, random).unwrap_err().to_string();
    assert!(error.starts_with("without any fault") && error.contains("/metadata/labels/luck"), "{error}");
    let explored = explore(few().ignore("/metadata/labels/luck"), false, random).unwrap();
    assert!(explored.steps == 2 && explored.skipped > 0);

    let error = explore(few().step(3), true, careful).unwrap_err();
    assert_eq!(error.to_string(), "there is no step 3; they go from 1 to 2");
    let error = few().run(async |_| anyhow::Ok(())).unwrap_err();
    assert!(error.to_string().contains("did not call `trial.start`"), "{error}");
}
