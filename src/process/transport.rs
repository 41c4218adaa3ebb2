//! The last step before the wire: rate limit, leadership guard, impersonation and deadline.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use governor::DefaultDirectRateLimiter;
use http::{HeaderValue, Method, Request, Response};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper_util::{
    client::legacy::{Client, ResponseFuture, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use tokio::time::Sleep;
use tower::{BoxError, Service};

use super::leadership::Leadership;

/// Lets the kernel notice a peer that vanished under an idle watch.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Each connection keeps its largest buffer, which hyper would let grow to 400 KiB.
const READ_BUFFER: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("not sent: this process does not hold the Lease")]
    NotLeader,
    #[error("no answer within {0:.1?}")]
    Deadline(Duration),
}

#[derive(Clone)]
pub(super) struct Transport {
    /// A closure, because the type of the TLS connector belongs to a crate that only kube depends on.
    send: Arc<dyn Fn(Request<Body>) -> ResponseFuture + Send + Sync>,
    timeout: Duration,
    pub limiter: Option<Arc<DefaultDirectRateLimiter>>,
    pub leadership: Leadership,
    pub user: Option<Arc<str>>,
}

impl Transport {
    pub fn new(config: &Config, timeout: Duration) -> Result<Self, kube::Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(timeout));
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(2));
        let tls = config.rustls_https_connector_with_connector(tcp)?;
        let pool = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(READ_BUFFER)
            .build(tls);
        let send = Arc::new(move |request| pool.request(request));
        Ok(Self { send, timeout, limiter: None, leadership: Leadership::always(), user: None })
    }

    async fn send(self, mut request: Request<Body>) -> Result<Response<TimedBody>, BoxError> {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(is_watch_parameter));
        if !is_watch && let Some(limiter) = &self.limiter {
            limiter.until_ready().await;
        }
        if let Some(user) = &self.user {
            let headers = request.headers_mut();
            headers.insert("impersonate-user", HeaderValue::from_str(user)?);
            // A kubeconfig's own impersonation must add no rights to the account's.
            headers.remove("impersonate-group");
            headers.remove("impersonate-uid");
        }
        // Checked after the limiter, whose wait may have outlasted the term.
        let limit = match *request.method() {
            Method::GET => self.timeout,
            _ => self.leadership.time_left().ok_or(Refusal::NotLeader)?.min(self.timeout),
        };
        let mut timer = Box::pin(tokio::time::sleep(limit));
        let response = tokio::select! {
            // The timer goes first, so that a process waking from a pause does not send what it had queued.
            biased;
            () = &mut timer => return Err(Refusal::Deadline(limit).into()),
            response = (self.send)(request) => response?,
        };
        Ok(response.map(|body| TimedBody { body, timer: (!is_watch).then_some(timer), limit }))
    }
}

fn is_watch_parameter(pair: &str) -> bool {
    matches!(pair, "watch=true" | "watch=1")
}

impl Service<Request<Body>> for Transport {
    type Response = Response<TimedBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().send(request).boxed()
    }
}

/// A response body that fails if it is still incomplete at the request's deadline.
pub(super) struct TimedBody {
    body: Incoming,
    timer: Option<Pin<Box<Sleep>>>,
    limit: Duration,
}

impl hyper::body::Body for TimedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        if frame.is_pending() && self.timer.as_mut().is_some_and(|timer| timer.poll_unpin(cx).is_ready()) {
            return Poll::Ready(Some(Err(Refusal::Deadline(self.limit).into())));
        }
        frame.map_err(BoxError::from)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
