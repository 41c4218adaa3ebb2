//! The HTTPS server. It has its own threads, so that a busy controller does not delay the API server.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::{TIMEOUT, review};
use crate::admission::{Request, Route, Verdict};

/// The API server accepts objects of 3 MiB, and the review of an update holds two.
const BODY_LIMIT: usize = 8 << 20;
/// Longer than the 90 seconds for which the API server keeps an idle connection, so that it closes first.
const IDLE: Duration = Duration::from_secs(120);

pub trait Handler: Send + Sync + 'static {
    /// Runs on one of the server's threads, so it must wait only inside `block_in_place`.
    fn review(&self, route: Route, request: Request) -> Verdict;
}

/// Dropping it stops the server without waiting.
pub struct Server {
    pub address: SocketAddr,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Server {
    pub fn start(address: SocketAddr, tls: rustls::ServerConfig, handler: Arc<impl Handler>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let (stop, stopping) = oneshot::channel();
        let (done, stopped) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("webhook".into()).spawn(move || {
            let run = || {
                let runtime = tokio::runtime::Builder::new_multi_thread()
                    .thread_name("webhook")
                    .thread_stack_size(crate::work::STACK_BYTES)
                    .enable_all()
                    .build()?;
                runtime.block_on(async {
                    let listener = TcpListener::from_std(listener)?;
                    let _ = started.send(Ok(()));
                    accept(listener, Arc::new(tls).into(), handler, stopping).await;
                    io::Result::Ok(())
                })
            };
            let _ = started.send(run());
            let _ = done.send(());
        })?;
        start.recv().map_err(io::Error::other)??;
        Ok(Self { address, stop, stopped })
    }

    /// Refuses new connections, and returns when the requests in flight have their answers.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, handler: Arc<impl Handler>, mut stop: oneshot::Receiver<()>) {
    let connections = GracefulShutdown::new();
    loop {
        match tokio::select! { accepted = listener.accept() => accepted, _ = &mut stop => break } {
            Ok((stream, peer)) => {
                let connection = serve(stream, tls.clone(), handler.clone(), connections.watcher());
                tokio::spawn(async move {
                    if let Err(error) = connection.await {
                        tracing::debug!(%peer, %error, "a webhook connection failed");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a webhook connection");
                // The usual cause is a lack of file descriptors, which spinning does not cure.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    let _ = timeout(TIMEOUT, connections.shutdown()).await;
}

async fn serve(
    stream: TcpStream,
    tls: TlsAcceptor,
    handler: Arc<impl Handler>,
    shutdown: Watcher,
) -> Result<(), tower::BoxError> {
    stream.set_nodelay(true)?;
    let stream = timeout(TIMEOUT, tls.accept(stream)).await??;
    let mut http = match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => auto::Builder::new(TokioExecutor::new()).http2_only(),
        _ => auto::Builder::new(TokioExecutor::new()).http1_only(),
    };
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
    let service = hyper::service::service_fn(move |request| {
        let handler = handler.clone();
        async move {
            Ok::<_, Infallible>(match answer(request, &*handler).await {
                Ok(review) => respond(StatusCode::OK, "application/json", review),
                Err((status, reason)) => respond(status, "text/plain; charset=utf-8", (reason + "\n").into_bytes()),
            })
        }
    });
    shutdown.watch(http.serve_connection(TokioIo::new(stream), service)).await
}

type Refusal = (StatusCode, String);

async fn answer(request: http::Request<Incoming>, handler: &impl Handler) -> Result<Vec<u8>, Refusal> {
    let route = review::route(request.uri().path())
        .ok_or_else(|| (StatusCode::NOT_FOUND, "no webhook is served at this path".into()))?;
    if request.method() != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview".into()));
    }
    let body = read(request.into_body()).await?;
    let request = review::parse(&body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    drop(body);
    let uid = request.uid.clone();
    let verdict = handler.review(route, request);
    review::reply(&uid, &verdict).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn read(body: Incoming) -> Result<Bytes, Refusal> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", BODY_LIMIT >> 20));
    if body.size_hint().lower() > BODY_LIMIT as u64 {
        return Err(too_large());
    }
    match timeout(TIMEOUT, Limited::new(body, BODY_LIMIT).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, format!("the body took longer than {TIMEOUT:?} to arrive"))),
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: Vec<u8>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::sync::Barrier;

    use super::*;
    use crate::webhook::authority::Issued;
    use crate::webhook::tls::Identity;

    const REVIEW: &str =
        r#"{"apiVersion": "admission.k8s.io/v1", "request": {"uid": "7", "operation": "CREATE", "object": {}}}"#;

    /// Meets the test twice: on arrival, and to be let go.
    struct Held(Barrier);

    impl Handler for Held {
        fn review(&self, _: Route, _: Request) -> Verdict {
            let meet = || futures::executor::block_on(self.0.wait());
            tokio::task::block_in_place(|| (meet(), meet()));
            Verdict::default()
        }
    }

    async fn start(handler: Arc<Held>) -> (Server, tokio_rustls::TlsConnector) {
        let issued = Issued::new(&["localhost".into()].into(), jiff::Timestamp::now(), IDLE).unwrap();
        let identity = Identity::default();
        identity.install(&issued.chain, &issued.key, issued.authority()).await.unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(issued.authority().as_bytes()).unwrap()).unwrap();
        let client = rustls::ClientConfig::builder_with_provider(crate::process::crypto_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server = Server::start(([127, 0, 0, 1], 0).into(), identity.server_config().unwrap(), handler).unwrap();
        (server, Arc::new(client).into())
    }

    async fn send(
        address: SocketAddr,
        tls: &tokio_rustls::TlsConnector,
        line: &str,
        length: usize,
        body: &str,
    ) -> String {
        let stream = TcpStream::connect(address).await.unwrap();
        let mut stream = tls.connect("localhost".try_into().unwrap(), stream).await.unwrap();
        let request =
            format!("{line} HTTP/1.1\r\nhost: x\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        timeout(IDLE, stream.read_to_string(&mut response)).await.unwrap().unwrap();
        response
    }

    #[tokio::test]
    async fn bad_requests_get_a_clear_refusal() {
        let (server, tls) = start(Arc::new(Held(Barrier::new(1)))).await;
        for (line, length, body, status, reason) in [
            ("POST /validate?timeout=5s", REVIEW.len(), REVIEW, "200", r#""uid":"7","allowed":true"#),
            ("POST /elsewhere", 0, "", "404", "no webhook"),
            ("GET /validate", 0, "", "405", "POST an AdmissionReview"),
            ("POST /validate", 4, "nope", "400", "not JSON"),
            ("POST /validate", 2, "{}", "400", "not an admission.k8s.io/v1 AdmissionReview"),
            ("POST /validate", BODY_LIMIT + 1, "", "413", "larger than 8 MiB"),
        ] {
            let response = send(server.address, &tls, line, length, body).await;
            assert!(response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(reason), "{response}");
        }
    }

    #[tokio::test]
    async fn stopping_answers_the_requests_in_flight() {
        let handler = Arc::new(Held(Barrier::new(2)));
        let (server, tls) = start(handler.clone()).await;
        let address = server.address;
        let stop = async {
            handler.0.wait().await;
            let release = async {
                while TcpStream::connect(address).await.is_ok() {}
                handler.0.wait().await;
            };
            tokio::join!(biased; server.stop(), release);
        };
        let (response, ()) = tokio::join!(send(address, &tls, "POST /validate", REVIEW.len(), REVIEW), stop);
        assert!(response.contains(r#""allowed":true"#), "{response}");
    }
}
