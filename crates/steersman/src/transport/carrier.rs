//! What carries a request: connections, or a service in this process.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming, SizeHint};
use kube::{Config, client::Body};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tower::{Service, ServiceExt};

use super::pool::{Lane, Pool};
use crate::error::{BoxError, Result};

type Local = dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<Payload>, BoxError>> + Send + Sync;

pub(crate) enum Carrier {
    Network(Box<Pool>),
    Service(std::sync::Arc<Local>),
}

impl Carrier {
    pub fn service<S, B>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self::Service(std::sync::Arc::new(move |request| {
            let reply = service.clone().oneshot(request);
            Box::pin(async {
                let wrap = |body: B| Payload::Service(body.map_err(Into::into).boxed_unsync().into());
                Ok(reply.await.map_err(Into::into)?.map(wrap))
            })
        }))
    }

    /// The same, with the certificates read again. Blocks as [`Pool::new`] does.
    pub fn renewed(&self, config: &Config) -> Result<Self> {
        Ok(match self {
            Self::Network(_) => Self::Network(Pool::new(config)?.into()),
            Self::Service(service) => Self::Service(service.clone()),
        })
    }

    /// The permit, if any, is to be held for as long as the response is read.
    pub async fn send(
        &self,
        lane: Lane,
        request: Request<Body>,
    ) -> Result<(Response<Payload>, Option<OwnedSemaphorePermit>), BoxError> {
        match self {
            Self::Network(pool) => {
                let (response, permit) = pool.send(lane, request).await?;
                Ok((response.map(Payload::Network), permit))
            }
            Self::Service(service) => Ok((service(request).await?, None)),
        }
    }
}

/// The body of a response. One from the network is not boxed.
pub(crate) enum Payload {
    Network(Incoming),
    /// The lock only makes it `Sync`.
    Service(Mutex<UnsyncBoxBody<Bytes, BoxError>>),
}

impl hyper::body::Body for Payload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Network(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Service(body) => Pin::new(body.get_mut()).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Network(body) => body.is_end_stream(),
            Self::Service(body) => body.lock().is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Network(body) => body.size_hint(),
            Self::Service(body) => body.lock().size_hint(),
        }
    }
}
