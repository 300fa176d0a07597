//! No log line, error, event or page contains a Secret's data or a token.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{
    ByteString,
    api::{core::v1::Secret, events::v1::Event as Stored},
};
use serde_json::json;
use steersman::{Patch, metrics, prelude::*};

use super::{Inspected, send};
use crate::support::{Fixture, Notes, Result};

const PASSWORD: &str = "correct-horse-battery";
const ENTRY: &str = "name-of-an-entry";
const TOKEN: &str = "the-operators-own-token";

/// Does not fit a Secret, so decoding stumbles over the value.
#[derive(Deserialize)]
struct Misfit {
    #[serde(rename = "data")]
    _data: BTreeMap<String, u32>,
}

fn data(value: impl Into<Vec<u8>>) -> Option<BTreeMap<String, ByteString>> {
    Some([(ENTRY.to_owned(), ByteString(value.into()))].into())
}

/// Handles a Secret in the way that its name says, and reports each failure as carelessly as it can.
async fn mishandle(secret: Obj<Secret>, cx: Ctx) -> Result<Action> {
    let copy = Secret { metadata: secret.child("copy"), data: secret.data.clone(), ..Default::default() };
    let result = match secret.name() {
        "copied" => cx.apply_owned(&secret, copy).await.map(drop),
        "invalid" => {
            cx.create(Secret { type_: Some("kubernetes.io/dockerconfigjson".into()), ..copy }).await.map(drop)
        }
        "mistyped" => cx.patch(&secret, Patch::Merge(json!({"immutable": PASSWORD}))).await.map(drop),
        "undecodable" => cx.of(kind::<Secret>().view::<Misfit>()).get(&secret).await.map(drop),
        "looping" => {
            let next = data(format!("{PASSWORD}{}", secret.resource_version()));
            cx.edit(&secret, |secret| secret.data = next).await.map(drop)
        }
        _ => return Ok(Action::Done),
    };
    if let Err(error) = &result {
        let note = format!("{secret:?}: {error:?} {:?}", error.status());
        cx.event(&secret, Event::warning("Mishandled", note).related(&secret));
    }
    result.map_err(steersman::terminal)?;
    Ok(Action::Done)
}

#[tokio::test]
async fn nothing_shows_a_secrets_data_or_a_token() -> Result {
    let (mut fixture, (logs, _guard)) = (Fixture::new().await?, Notes::of_logs());
    let mut config = fixture.proxy.config();
    config.auth_info.token = Some(TOKEN.to_owned().into());
    fixture.client = Client::new(config)?;
    for name in ["copied", "invalid", "mistyped", "undecodable", "looping"] {
        fixture
            .other
            .create(Secret { metadata: fixture.meta(name), data: data(PASSWORD), ..Default::default() })
            .await?;
    }
    let controller = Controller::new("secrets", kind::<Secret>(), mishandle);
    let inspected = Inspected::start(&fixture, Operator::new("careless").controller(controller)).await?;
    for name in ["invalid", "mistyped", "undecodable"] {
        inspected.when(&format!("q={name}"), "/recent/items/0/reconciles/0/outcome", "terminal").await?;
    }
    inspected.when("q=copied-copy", "/recent/total", 1).await?;
    inspected.when("q=looping", "/recent/items/0/reconciles/0/slowed", true).await?;
    logs.wait_for("is being slowed").await?;

    let probes = inspected.manager.address("probes").unwrap();
    let mut shown = vec![send(probes, "GET", "/statusz", "localhost").await?.body, metrics::render()];
    let pages = ["copied", "invalid", "mistyped", "undecodable", "looping"]
        .map(|name| format!("/?key={}", fixture.key(name)));
    for target in pages.iter().map(String::as_str).chain(["/", "/json"]) {
        let reply = inspected.get(target).await?;
        assert_eq!(reply.status, 200);
        shown.push(reply.body);
    }
    shown.push(format!("{:?} {:?}", fixture.client, inspected.manager.recorder()));
    inspected.manager.stop().await?;
    let events = fixture.other.list::<Stored>(Query::all()).await?;
    assert_eq!(events.len(), 3);
    shown.push(serde_json::to_string(&*events)?);
    shown.extend(logs.all());

    let bytes = format!("{:?}", &PASSWORD.as_bytes()[..6]);
    for hidden in [PASSWORD, &STANDARD.encode(PASSWORD), bytes.trim_matches(['[', ']']), TOKEN] {
        assert_eq!(shown.iter().find(|text| text.contains(hidden)), None, "{hidden}");
    }
    // Only an error that is about one entry names it.
    assert_eq!(shown.iter().find(|text| text.contains(ENTRY) && !text.contains("undecodable")), None);
    Ok(())
}
