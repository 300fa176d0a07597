//! Asks the API server who a scraper is, and whether it may read the metrics.

use std::{collections::HashMap, time::Duration};

use http::{HeaderMap, Method, StatusCode, header::AUTHORIZATION};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::scrape::PATH;
use crate::{
    client::Client,
    error::{Error, Reason, Result},
    server::{Response, text},
    transport::{Call, JSON, Transport},
};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(30);
const MOST_TOKENS: usize = 128;
const LONGEST_TOKEN: usize = 16 << 10;
/// Strangers' requests must not use up the room that reconciles have for theirs.
const REVIEWS_AT_ONCE: usize = 4;

#[derive(Clone, PartialEq)]
enum Verdict {
    Allowed,
    Unknown,
    Denied { user: String },
}

pub(super) struct Guard {
    transport: Transport,
    /// By token, with when each expires.
    verdicts: Mutex<HashMap<String, (Verdict, Instant)>>,
    reviews: Semaphore,
}

impl Guard {
    pub fn new(client: &Client) -> Self {
        Self {
            transport: client.transport.clone(),
            verdicts: Mutex::default(),
            reviews: Semaphore::new(REVIEWS_AT_ONCE),
        }
    }

    /// The answer for a request that may not pass.
    pub async fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        let verdict = match bearer(headers) {
            Some(token) => self.verdict(token).await,
            None => Ok(Verdict::Unknown),
        };
        Some(match verdict {
            Ok(Verdict::Allowed) => return None,
            Ok(Verdict::Unknown) => text(StatusCode::UNAUTHORIZED, "Unauthorized\n"),
            Ok(Verdict::Denied { user }) => {
                text(StatusCode::FORBIDDEN, format!("Authorization denied for user {user}\n"))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot check who asks for the metrics");
                text(StatusCode::INTERNAL_SERVER_ERROR, "Authentication failed\n")
            }
        })
    }

    async fn verdict(&self, token: &str) -> Result<Verdict> {
        if let Some((verdict, _)) =
            self.verdicts.lock().get(token).filter(|(_, until)| Instant::now() < *until)
        {
            return Ok(verdict.clone());
        }
        let late = |_| Error::new(Reason::Timeout, format!("no review within {REVIEW_TIMEOUT:?}"));
        let verdict = timeout(REVIEW_TIMEOUT, self.review(token)).await.map_err(late)??;
        let (allowed, now) = (verdict == Verdict::Allowed, Instant::now());
        let mut verdicts = self.verdicts.lock();
        verdicts.retain(|_, (_, until)| now < *until);
        // Refusals get only half of the room, so that they cannot crowd the real scraper out.
        let (room, lasting) =
            if allowed { (MOST_TOKENS, ALLOWED_FOR) } else { (MOST_TOKENS / 2, REFUSED_FOR) };
        if verdicts.len() < room {
            verdicts.insert(token.to_owned(), (verdict.clone(), now + lasting));
        }
        Ok(verdict)
    }

    async fn review(&self, token: &str) -> Result<Verdict> {
        let _turn = self.reviews.acquire().await;
        let reviewed = self.ask("authentication", "TokenReview", json!({"token": token})).await;
        // An error may quote the request.
        let identity =
            reviewed.map_err(|e| Error::new(e.reason(), e.to_string().replace(token, "<token>")))?;
        if identity["authenticated"] != true {
            return Ok(Verdict::Unknown);
        }
        let user = &identity["user"];
        let question = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"path": PATH, "verb": "get"},
        });
        let allowed = self.ask("authorization", "SubjectAccessReview", question).await?["allowed"] == true;
        let user = user["username"].as_str().unwrap_or_default().to_owned();
        Ok(if allowed { Verdict::Allowed } else { Verdict::Denied { user } })
    }

    /// Returns the review's status.
    async fn ask(&self, group: &str, kind: &str, spec: Value) -> Result<Value> {
        let version = format!("{group}.k8s.io/v1");
        let body = json!({"apiVersion": version, "kind": kind, "spec": spec}).to_string();
        let mut call = Call::get(format!("/apis/{version}/{}s", kind.to_lowercase())).body(JSON, body);
        call.method = Method::POST;
        Ok(self.transport.fetch(&call).await?.json::<Value>()?["status"].clone())
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim())
        .filter(|t| scheme.eq_ignore_ascii_case("bearer") && (1..=LONGEST_TOKEN).contains(&t.len()))
}
