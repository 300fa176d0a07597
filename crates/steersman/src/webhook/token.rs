//! Answering a TokenReview.

use std::{fmt, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::api::authentication::v1::{TokenReviewStatus, UserInfo};
use serde::Deserialize;

use super::{
    AnyWebhook, Sort,
    review::{self, Answer, Trouble},
};
use crate::{
    client::Client,
    error::{BoxError, describe},
};

pub(super) const MOST_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const VERSIONS: [&str; 2] = ["authentication.k8s.io/v1", "authentication.k8s.io/v1beta1"];

type Checking = BoxFuture<'static, Result<Option<Identity>, BoxError>>;

/// Tells the API server whom a bearer token belongs to, for its `--authentication-token-webhook-config-file`.
#[must_use = "a webhook does nothing until an operator serves it"]
pub struct Authenticator {
    pub(super) path: String,
    handler: Box<dyn Fn(Token, Client) -> Checking + Send + Sync>,
}

/// A bearer token to be checked. Its `Debug` output leaves the secret out.
#[derive(Deserialize)]
pub struct Token {
    #[serde(default)]
    token: String,
    audiences: Option<Vec<String>>,
}

impl Token {
    /// The token itself, which is never empty.
    pub fn secret(&self) -> &str {
        &self.token
    }

    /// The audiences that the asker answers to.
    pub fn audiences(&self) -> &[String] {
        self.audiences.as_deref().unwrap_or_default()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("audiences", &self.audiences()).finish_non_exhaustive()
    }
}

/// Whom a token belongs to.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The user's name, UID, groups and extras.
    pub user: UserInfo,
    /// Those of [`Token::audiences`] that the token is good for. Empty means the API server's own.
    pub audiences: Vec<String>,
}

impl From<UserInfo> for Identity {
    fn from(user: UserInfo) -> Self {
        Self { user, audiences: Vec::new() }
    }
}

impl Authenticator {
    /// Serves `handler` at `path`. It returns `None` for a token that it does not accept.
    ///
    /// An error, a panic or more than 10 s is an HTTP failure, which the API server retries and does not cache.
    pub fn new<F, E>(path: &str, handler: impl Fn(Token, Client) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Identity>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let handler = move |token, client| -> Checking {
            let checking = handler(token, client);
            Box::pin(async { checking.await.map_err(Into::into) })
        };
        Self { path: path.to_owned(), handler: Box::new(handler) }
    }

    pub(super) async fn answer(&self, client: &Client, body: Result<Bytes, Trouble>) -> Answer {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Review {
            api_version: String,
            spec: Token,
        }
        let mut version = VERSIONS[0];
        let check = async {
            let Review { api_version, spec } = review::parse(&body?)?;
            version = review::version(&VERSIONS, &api_version)?;
            if spec.token.is_empty() {
                return Err(Trouble::bad_request("the token is empty"));
            }
            let secret = spec.token.clone();
            let checked =
                review::guard(TIMEOUT, async { (self.handler)(spec, client.clone()).await }).await?;
            checked.map_err(|error| Trouble::internal(describe(&*error).replace(&secret, "<token>")))
        };
        let mut status = TokenReviewStatus { authenticated: Some(false), ..Default::default() };
        let mut code = StatusCode::OK;
        match check.await {
            Ok(Some(Identity { user, audiences })) => {
                (status.authenticated, status.user) = (Some(true), Some(user));
                status.audiences = Some(audiences).filter(|audiences| !audiences.is_empty());
            }
            Ok(None) => {}
            Err(trouble) => {
                trouble.log(&self.path);
                code = if trouble.code.is_server_error() { trouble.code } else { code };
                status.error = Some(trouble.message);
            }
        }
        review::answer(code, version, "TokenReview", "status", &status)
    }
}

impl From<Authenticator> for AnyWebhook {
    fn from(authenticator: Authenticator) -> Self {
        Self(Sort::Token(authenticator))
    }
}
