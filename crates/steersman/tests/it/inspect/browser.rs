//! The page in headless Chromium, which `STEERSMAN_CHROMIUM` names.
//! Screenshots are kept in the folder `STEERSMAN_SCREENSHOTS`, if that is set.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use steersman::prelude::*;
use tokio::{process::Command, time::timeout};

use super::{Inspected, MARKUP, create_widget, painter};
use crate::support::{Fixture, Result, pairs};

const QUIET: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
];

struct Browser(OsString);

impl Browser {
    fn find() -> Result<Option<Self>> {
        let program = env::var_os("STEERSMAN_CHROMIUM").filter(|program| !program.is_empty());
        if program.is_none() {
            writeln!(io::stderr(), "STEERSMAN_CHROMIUM is not set: skipped a test in the browser")?;
        }
        Ok(program.map(Self))
    }

    /// The document as the browser built it. Fails if the page's policy refused anything.
    async fn open(&self, inspected: &Inspected, link: &str, name: &str) -> Result<String> {
        let profile = tempfile::tempdir()?;
        let folder = env::var_os("STEERSMAN_SCREENSHOTS").map_or(profile.path().to_owned(), PathBuf::from);
        let screenshot = folder.join(format!("{name}.png"));
        let mut command = Command::new(&self.0);
        command
            .args(QUIET)
            // Chromium does not start as root otherwise.
            .args((profile.path().metadata()?.uid() == 0).then_some("--no-sandbox"))
            .args(["--window-size=1100,800", "--dump-dom", "--enable-logging=stderr"])
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg(format!("--screenshot={}", screenshot.display()))
            .arg(format!("http://{}/{link}", inspected.address));
        let output = timeout(Duration::from_secs(90), command.kill_on_drop(true).output()).await??;
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && screenshot.exists() && !log.contains(":CONSOLE"), "{log}");
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// The target of the first link to an object whose key contains `part`.
fn link(document: &str, part: &str) -> String {
    let mut links = document.split("href=\"").filter_map(|rest| rest.split('"').next());
    links.find(|link| link.contains("key=") && link.contains(part)).unwrap().replace("&amp;", "&")
}

#[tokio::test]
async fn the_overview_leads_to_a_timeline() -> Result {
    let Some(browser) = Browser::find()? else { return Ok(()) };
    let fixture = Fixture::new().await?;
    let inspected = Inspected::start(&fixture, painter("painter")).await?;
    for (name, color) in [("door", "red"), ("fence", "slow"), ("roof", "invalid"), ("shed", "panic")] {
        create_widget(&fixture, name, color).await?;
    }
    inspected.when("", "/recent/total", 3).await?;
    fixture.other.create(fixture.config_map("red", "matt")).await?;
    inspected.when("q=door", "/recent/items/0/total", 3).await?;
    let coat = fixture.other.get::<ConfigMap>("door-coat").await?;
    fixture.other.edit(&coat, |coat| coat.data = pairs([("value", "scratched")])).await?;
    inspected.when("q=door", "/recent/items/0/total", 5).await?;

    let overview = browser.open(&inspected, "", "overview").await?;
    for text in
        [">running<", ">terminal<", ">panicked<", ">requeued<", "retry 1 in", "Widget.v1.test.example.com"]
    {
        assert!(overview.contains(text), "{text} in {overview}");
    }
    let timeline = browser.open(&inspected, &link(&overview, "door"), "timeline").await?;
    assert_eq!(timeline.matches("<dt>Woken by</dt>").count(), 5, "{timeline}");
    assert!(timeline.contains("<code>.data</code>") && !timeline.contains("scratched"), "{timeline}");
    Ok(())
}

#[tokio::test]
async fn markup_in_names_keys_and_errors_stays_text() -> Result {
    let browser = Browser::find()?;
    let fail = async |_: Key, _: Ctx| Err::<Action, _>(steersman::terminal(MARKUP));
    let controller = Controller::keyed(MARKUP, fail).source(futures::stream::iter([Key::named(MARKUP)]));
    let fixture = Fixture::new().await?;
    let inspected = Inspected::start(&fixture, Operator::new(MARKUP).controller(controller)).await?;
    inspected.when("", "/recent/items/0/reconciles/0/message", MARKUP).await?;

    let open = async |link: &str| match &browser {
        Some(browser) => browser.open(&inspected, link, "markup").await,
        None => Ok(inspected.get(&format!("/{}", link.trim_start_matches("./"))).await?.body),
    };
    let overview = open("").await?;
    let timeline = open(&link(&overview, "script")).await?;
    assert!(timeline.contains("<dt>Error</dt>"), "{timeline}");
    for document in [overview, timeline] {
        assert!(document.contains("&lt;script&gt;document.title"), "{document}");
        assert!(!document.contains("<script") && !document.contains("<img"), "{document}");
    }
    Ok(())
}
