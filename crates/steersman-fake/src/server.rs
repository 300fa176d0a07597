//! Routing of requests.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use tower::{BoxError, util::BoxCloneSyncService};

use crate::{Body, User};

type AnyBody = UnsyncBoxBody<Bytes, BoxError>;
type Route = BoxCloneSyncService<Request<kube::client::Body>, Response<AnyBody>, BoxError>;

pub(crate) struct Server {
    pub(crate) routes: Mutex<BTreeMap<String, Route>>,
}

impl Server {
    pub(crate) fn new() -> Self {
        Self { routes: Mutex::default() }
    }

    pub(crate) fn compact(&self) {}

    pub(crate) fn issue_token(&self, user: User) -> String {
        user.name
    }

    pub(crate) async fn respond(
        self: Arc<Self>,
        _: Request<AnyBody>,
        _: Option<Arc<User>>,
    ) -> Response<Body> {
        let mut response = Response::new(Full::from("no call is modelled yet").boxed_unsync());
        *response.status_mut() = http::StatusCode::NOT_IMPLEMENTED;
        response
    }
}
