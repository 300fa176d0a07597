//! The server's handle, and the server as a tower service.

use std::{
    convert::Infallible,
    fmt, io,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use crate::{Endpoint, User, server::Server};

/// The body of a response. That of a watch ends when its timeout passes.
pub type Body = UnsyncBoxBody<Bytes, Infallible>;

/// An API server that keeps its objects in memory. Clones share them.
///
/// It runs no task of its own, and all its timers are tokio's, so it works under paused time.
#[derive(Clone)]
pub struct FakeServer(pub(crate) Arc<Server>);

impl FakeServer {
    /// A server that holds only the system namespaces and the basic roles. Needs no runtime.
    pub fn new() -> Self {
        Self(Arc::new(Server::new()))
    }

    /// The server as `user` sees it, to pass to `kube::Client::new`.
    ///
    /// A request that carries a bearer token is made as the token's owner instead.
    pub fn service(&self, user: User) -> FakeService {
        FakeService { server: self.0.clone(), user: Some(Arc::new(user)) }
    }

    /// Serves HTTPS on a free loopback port until the endpoint is dropped.
    ///
    /// # Errors
    /// If no port can be bound or no certificate made.
    pub async fn listen(&self) -> io::Result<Endpoint> {
        Endpoint::open(FakeService { server: self.0.clone(), user: None }).await
    }

    /// Sends calls to admission and conversion webhooks whose URL starts with `prefix` to `service`,
    /// in place of the network. The longest prefix wins, and a repeated one replaces the earlier.
    ///
    /// A webhook that names a Service has the URL `https://NAME.NAMESPACE.svc:PORT/PATH`.
    pub fn route_webhooks<S, B>(&self, prefix: impl Into<String>, service: S)
    where
        S: Service<Request<kube::client::Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let service = service
            .map_response(|response: Response<B>| {
                response.map(|body| body.map_err(Into::into).boxed_unsync())
            })
            .map_err(Into::into);
        let service = BoxCloneSyncService::new(service);
        self.0
            .routes
            .lock()
            .insert(prefix.into(), Arc::new(move |request| Box::pin(service.clone().oneshot(request))));
    }

    /// Forgets the history of changes, so that a watch or a page from an earlier version gets 410.
    pub fn compact(&self) {
        self.0.state.lock().store.compact();
    }
}

impl Default for FakeServer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FakeServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeServer").finish_non_exhaustive()
    }
}

/// A [`FakeServer`] as a tower service. It is always ready, and reports failures as HTTP statuses.
#[derive(Clone)]
pub struct FakeService {
    pub(crate) server: Arc<Server>,
    /// Who a request without a token is made as.
    user: Option<Arc<User>>,
}

impl<B> Service<Request<B>> for FakeService
where
    B: http_body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { server, user } = self.clone();
        let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
        Box::pin(async move { Ok(server.respond(request, user).await) })
    }
}

impl fmt::Debug for FakeService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeService").field("user", &self.user).finish_non_exhaustive()
    }
}
