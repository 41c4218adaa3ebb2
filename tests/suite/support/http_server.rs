//! An HTTP server on loopback whose replies come from a closure, and which remembers what it was asked.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Runtime;

#[derive(Clone, Debug)]
pub struct Asked {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: BTreeMap<String, String>,
    /// Null if there is none.
    pub body: Value,
    pub bytes: bytes::Bytes,
}

impl Asked {
    /// Such as `GET /nodes?page=2`.
    pub fn line(&self) -> String {
        format!("{} {}{}{}", self.method, self.path, if self.query.is_empty() { "" } else { "?" }, self.query)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// Zero never answers.
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Answer {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string() }
    }

    pub fn hang() -> Self {
        Self::new(0, "")
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

pub struct HttpServer {
    pub url: String,
    shared: Arc<Shared>,
    runtime: Option<Runtime>,
}

type Handler = Box<dyn FnMut(&Asked) -> Answer + Send>;

struct Shared {
    handler: Mutex<Handler>,
    asked: Mutex<Vec<Asked>>,
    connections: AtomicUsize,
}

impl HttpServer {
    pub fn start(handler: impl FnMut(&Asked) -> Answer + Send + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = {
            let (_entered, socket) = (runtime.enter(), tokio::net::TcpSocket::new_v4().unwrap());
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket.listen(4096).unwrap()
        };
        let url = format!("http://{}", listener.local_addr().unwrap());
        let handler = Mutex::new(Box::new(handler) as Handler);
        let shared = Arc::new(Shared { handler, asked: Mutex::default(), connections: AtomicUsize::new(0) });
        let serving = shared.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                serving.connections.fetch_add(1, Ordering::Relaxed);
                let serving = serving.clone();
                let service = service_fn(move |request| serving.clone().answer(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self { url, shared, runtime: Some(runtime) }
    }

    pub fn set(&self, handler: impl FnMut(&Asked) -> Answer + Send + 'static) {
        *self.shared.handler.lock() = Box::new(handler);
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.shared.asked.lock().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.shared.asked.lock().iter().map(Asked::line).collect()
    }

    /// How many request lines start with `prefix`.
    pub fn count(&self, prefix: &str) -> usize {
        self.shared.asked.lock().iter().filter(|asked| asked.line().starts_with(prefix)).count()
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Shared {
    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let asked = Asked {
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: head.uri.query().unwrap_or_default().into(),
            headers: head
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
                .collect(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
            bytes: body,
        };
        let answer = (self.handler.lock())(&asked);
        self.asked.lock().push(asked);
        if answer.status == 0 {
            std::future::pending::<()>().await;
        }
        let response = http::Response::builder().status(answer.status);
        let response =
            answer.headers.into_iter().fold(response, |response, (name, value)| response.header(name, value));
        Ok(response.body(answer.body.into()).unwrap())
    }
}
