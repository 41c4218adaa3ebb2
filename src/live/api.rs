//! Requests to the API server, as bytes in and bytes out. The engine parses only what it needs.

pub(super) mod warnings;

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use http::{Method, Response, header};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use serde_json::Value;

use crate::{
    endpoint::encode,
    engine::{ApiError, Part, Verb},
    object::Name,
    process::root_cause,
    schema::Kind,
};

pub(super) fn collection_path(kind: &Kind, namespace: Option<&str>) -> String {
    let root = if kind.group.is_empty() { "api" } else { "apis" };
    let namespace = namespace.filter(|namespace| kind.namespaced && !namespace.is_empty());
    let within = namespace.map(|namespace| format!("/namespaces/{}", encode(namespace))).unwrap_or_default();
    format!("/{root}/{}{within}/{}", kind.api_version(), kind.plural)
}

fn no_reply(error: &(dyn std::error::Error + 'static)) -> ApiError {
    ApiError::new(0, root_cause(error).to_string())
}

pub(super) async fn read(response: Response<Body>) -> Result<Bytes, ApiError> {
    Ok(response.into_body().collect().await.map_err(|error| no_reply(&error))?.to_bytes())
}

/// For a series of large replies, which can take turns in one buffer.
pub(super) async fn read_into(response: Response<Body>, buffer: &mut Vec<u8>) -> Result<(), ApiError> {
    let mut frames = response.into_body().into_data_stream();
    buffer.clear();
    while let Some(data) = frames.try_next().await.map_err(|error| no_reply(&error))? {
        buffer.extend_from_slice(&data);
    }
    Ok(())
}

/// A response whose status is a success.
pub(super) async fn open(
    client: &Client,
    request: http::request::Builder,
    body: Body,
) -> Result<Response<Body>, ApiError> {
    let request = request.body(body).map_err(|error| no_reply(&error))?;
    let response = client.send(request).await.map_err(|error| no_reply(&error))?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let seconds = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let details: Value = serde_json::from_slice(&read(response).await?).unwrap_or_default();
    let message = details["message"].as_str().map_or_else(|| status.to_string(), Into::into);
    Err(ApiError { code: status.as_u16(), message, retry_after: seconds.map(Duration::from_secs) })
}

/// How a write is made.
#[derive(Clone, Copy)]
pub struct Manner<'a> {
    pub field_manager: &'a str,
    /// The server checks, defaults and admits it, and stores nothing.
    pub dry_run: bool,
}

impl Default for Manner<'_> {
    fn default() -> Self {
        Self { field_manager: "kuberule", dry_run: false }
    }
}

pub async fn send(
    client: &Client,
    kind: &Kind,
    name: &Name,
    verb: &Verb,
    manner: Manner<'_>,
) -> Result<Bytes, ApiError> {
    let mut path = collection_path(kind, Some(name.namespace()));
    let (method, part, body) = match verb {
        Verb::Get(part) => (Method::GET, Some(part), None),
        Verb::Create(object) => (Method::POST, None, Some(object)),
        Verb::Patch(part, patch) => (Method::PATCH, Some(part), Some(patch)),
        Verb::Delete(options) => (Method::DELETE, Some(&Part::Object), Some(options)),
    };
    if let Some(part) = part {
        // Without a name the request would address the whole collection.
        if ["", ".", ".."].contains(&name.name()) {
            return Err(ApiError::new(404, "that is not the name of an object"));
        }
        let subresource = match part {
            Part::Object => "",
            Part::Status => "/status",
            Part::Scale => "/scale",
        };
        path = format!("{path}/{}{subresource}", encode(name.name()));
    }
    let mut body = body.map(std::borrow::Cow::Borrowed);
    match (&method, &mut body) {
        // A deletion reads its options from the body alone. The query is for the audit log.
        (&Method::DELETE, Some(options)) if manner.dry_run => {
            options.to_mut()["dryRun"] = ["All"].into();
            path += "?dryRun=All";
        }
        (&Method::POST | &Method::PATCH, _) => {
            path = format!(
                "{path}?fieldManager={}{}",
                encode(manner.field_manager),
                if manner.dry_run { "&dryRun=All" } else { "" }
            );
        }
        _ => {}
    }
    let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
    let bytes = body.as_ref().map(serde_json::to_vec).transpose().map_err(|error| no_reply(&error))?;
    let response = open(client, request, bytes.map_or_else(Body::empty, Body::from)).await?;
    let warned = if body.is_some() { warnings::of(response.headers()) } else { Vec::new() };
    let reply = read(response).await?;
    warnings::log_for_write(&warned, kind, name, body.as_deref(), &reply);
    Ok(reply)
}

/// A PUT, with a subresource or a query as its `suffix`.
pub async fn replace(client: &Client, kind: &Kind, object: &Value, suffix: &str) -> Result<Value, ApiError> {
    let name = Name::of(object);
    let path = format!("{}/{}{suffix}", collection_path(kind, Some(name.namespace())), encode(name.name()));
    let request = http::Request::put(path).header(header::CONTENT_TYPE, "application/json");
    let reply = read(open(client, request, object.to_string().into_bytes().into()).await?).await?;
    serde_json::from_slice(&reply).map_err(|error| no_reply(&error))
}

/// One object, whole; none if it does not exist.
pub async fn get(client: &Client, kind: &Kind, name: &Name) -> Result<Option<Value>, ApiError> {
    match send(client, kind, name, &Verb::Get(Part::Object), Manner::default()).await {
        Ok(reply) => Ok(serde_json::from_slice(&reply).ok()),
        Err(error) if error.code == 404 => Ok(None),
        Err(error) => Err(error),
    }
}

/// One of the few core kinds that the engine uses for itself, and need not discover.
pub fn core_kind(kind: &str, plural: &str) -> Kind {
    Kind {
        group: String::new(),
        version: "v1".into(),
        kind: kind.into(),
        plural: plural.into(),
        namespaced: true,
        has_status: false,
        has_scale: false,
        schema: crate::schema::Schema::any(),
    }
}
