//! Get and list.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::{
    call::Call,
    json::Json,
    schema::Cause,
    status::{Failure, Result, cause, unsupported},
    store::{key, key_of},
    view::Page,
};

impl Call {
    pub(crate) async fn get(&self) -> Result<Value> {
        self.require_revision(self.number("resourceVersion")?.unwrap_or(0))?;
        self.present(&*self.stored().ok_or_else(|| self.not_found())?).await
    }

    pub(crate) async fn list(&self) -> Result<Page> {
        let selector = self.selector()?;
        let (revision, after) = self.list_position()?;
        let items = self.snapshot(revision, &after).await?;
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        let limit = self.number::<i64>("limit")?.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(0);
        // The real server answers version 0 from its cache, whole.
        let paged = limit > 0 && self.param("resourceVersion") != "0" && selector.name().is_none();
        let mut rest = items.into_iter();
        let selected = rest.by_ref().filter(|item| selector.matches(item));
        let items: Vec<_> = selected.take(if paged { limit } else { usize::MAX }).collect();
        // As on the real server, the next page may turn out to be empty.
        if let Some(last) = items.last().filter(|_| rest.len() > 0) {
            metadata.put(&["remainingItemCount"], selector.is_empty().then_some(rest.len()));
            metadata["continue"] =
                BASE64_URL_SAFE_NO_PAD.encode(format!("{revision} {}", key_of(last))).into();
        }
        Ok((metadata, items))
    }

    /// The objects of the call's namespace at `revision` whose keys come after `after`.
    pub(crate) async fn snapshot(&self, revision: u64, after: &str) -> Result<Vec<Value>> {
        let items = {
            let state = self.server.state.lock();
            let rows = state.store.snapshot(&self.resource.table, &key(&self.namespace, ""), revision);
            let rows = rows
                .ok_or_else(|| Failure::expired("The resourceVersion for the provided list is too old."))?;
            rows.into_iter().filter(|(key, _)| *key > after).map(|(_, row)| Value::clone(row)).collect()
        };
        self.present_all(items).await
    }

    /// The revision to list at, and the last key of the page before.
    fn list_position(&self) -> Result<(u64, String)> {
        let (version, token) = (self.number::<u64>("resourceVersion")?, self.param("continue"));
        let matching = self.param("resourceVersionMatch");
        let refusal = |why| Some(Cause::forbidden("resourceVersionMatch", why));
        let problem = match matching {
            _ if self.query.contains_key("sendInitialEvents") => {
                Some(Cause::forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list"))
            }
            "" => None,
            _ if version.is_none() => {
                refusal("resourceVersionMatch is forbidden unless resourceVersion is provided")
            }
            _ if !token.is_empty() => refusal("resourceVersionMatch is forbidden when continue is provided"),
            "Exact" if version == Some(0) => {
                refusal(r#"resourceVersionMatch "exact" is forbidden for resourceVersion "0""#)
            }
            "Exact" | "NotOlderThan" => None,
            other => Some(unsupported("resourceVersionMatch", other, &["Exact", "NotOlderThan", ""])),
        };
        if let Some(problem) = problem {
            return Err(Failure::invalid_options("ListOptions", problem));
        }
        let version = version.unwrap_or(0);
        if token.is_empty() {
            let current = self.require_revision(version)?;
            let paged = matching.is_empty() && version > 0 && self.number("limit")?.unwrap_or(0_i64) > 0;
            return Ok((if matching == "Exact" || paged { version } else { current }, String::new()));
        }
        if version > 0 {
            return Err(Failure::bad_request(
                "specifying resource version is not allowed when using continue",
            ));
        }
        let text = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let position = text.and_then(|text| {
            let (revision, after) = text.split_once(' ')?;
            Some((revision.parse().ok()?, after.to_owned()))
        });
        position.ok_or_else(|| Failure::bad_request("invalid continue token"))
    }

    /// The current revision, if it has reached `wanted`.
    pub(crate) fn require_revision(&self, wanted: u64) -> Result<u64> {
        let current = self.server.state.lock().store.revision();
        if wanted <= current {
            return Ok(current);
        }
        let message = format!("Timeout: Too large resource version: {wanted}, current: {current}");
        let cause = cause("ResourceVersionTooLarge", "", "Too large resource version");
        Err(Failure::new(504, "Timeout", message).because(&[cause]))
    }
}
