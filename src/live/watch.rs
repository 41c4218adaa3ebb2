//! List, then watch, for ever.
//!
//! kube's `watcher` parses each object whole. This one hands over unparsed sections, so that the fields that no rule
//! reads are only ever skipped.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc, time::Duration};

use http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use serde_json::Value;
use tokio::sync::watch;

use super::api::{self, warnings};
use crate::{
    endpoint::encode,
    engine::ApiError,
    object::{Envelope, Garbled, Name, Outline, Query, Version},
    schema::Kind,
};

/// A page is held whole while it is read, so the size of its objects decides how many the next one has.
const PAGE_BYTES: usize = 1 << 20;
const FIRST_PAGE_OBJECTS: usize = 100;
const PAGE_OBJECTS: RangeInclusive<usize> = 10..=1000;
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How long past its timeout a silent watch is given to end by itself.
const GRACE: Duration = Duration::from_secs(5);

pub enum Event<'a> {
    ListingBegun,
    Page(&'a [Outline<'a>]),
    ListingEnded(&'a Version),
    Changed(&'a Outline<'a>),
    Deleted(&'a Name, &'a Version),
    /// With none, the watch has connected.
    Failed(Option<&'a ApiError>),
}

pub struct Source {
    pub client: Client,
    pub kind: Arc<Kind>,
    pub scope: Query,
    pub metadata_only: bool,
    /// The server ends each watch after this long. One that it does not end has stalled.
    pub timeout: Duration,
}

/// Whether the server can no longer go on from the version that was asked for.
fn is_expired(error: &ApiError) -> bool {
    error.code == 410 || error.message.contains("Too large resource version")
}

impl Source {
    pub async fn follow(self, mut report: impl FnMut(Event)) {
        let (mut version, mut pause) = (None::<Version>, SHORTEST_RETRY);
        loop {
            let started = tokio::time::Instant::now();
            let result = match &mut version {
                Some(version) => self.watch(version, &mut report).await,
                None => self.list(&mut report).await.map(|listed| version = Some(listed)),
            };
            match &result {
                Err(error) if is_expired(error) => version = None,
                // Some aggregated APIs, such as metrics, can only be listed.
                Err(error) if error.code == 405 && version.take().is_some() => {
                    report(Event::Failed(None));
                    tokio::time::sleep(self.timeout).await;
                }
                Err(error) => report(Event::Failed(Some(error))),
                Ok(()) => pause = SHORTEST_RETRY,
            }
            if let Err(error) = result {
                let wait = pause
                    .mul_f32(1.0 + fastrand::f32() / 4.0)
                    .max(error.retry_after.unwrap_or_default().min(LONGEST_RETRY));
                tokio::time::sleep_until(started + wait).await;
                pause = (pause * 2).min(LONGEST_RETRY);
            }
        }
    }

    async fn open(&self, parameters: &str, form: &str) -> Result<http::Response<Body>, ApiError> {
        let mut uri = format!("{}?{parameters}", api::collection_path(&self.kind, self.scope.namespace.as_deref()));
        let selectors =
            [("labelSelector", self.scope.labels.to_string()), ("fieldSelector", self.scope.field_selector())];
        for (key, selector) in selectors.iter().filter(|(_, selector)| !selector.is_empty()) {
            uri = format!("{uri}&{key}={}", encode(selector));
        }
        let partial =
            if self.metadata_only { format!("application/json;as={form};g=meta.k8s.io;v=v1,") } else { String::new() };
        let request = http::Request::get(uri).header(ACCEPT, format!("{partial}application/json"));
        api::open(&self.client, request, Body::empty())
            .await
            .inspect(|response| warnings::log_for_read(response.headers()))
    }

    pub(super) async fn list(&self, report: &mut impl FnMut(Event)) -> Result<Version, ApiError> {
        report(Event::ListingBegun);
        let (mut next_page, mut limit, mut body) = (String::new(), FIRST_PAGE_OBJECTS, Vec::new());
        loop {
            let parameters = format!("limit={limit}&continue={}", encode(&next_page));
            api::read_into(self.open(&parameters, "PartialObjectMetadataList").await?, &mut body).await?;
            let Envelope { objects: items, rest } = Envelope::page(&body)?;
            let metadata = rest.map("metadata");
            report(Event::Page(&items));
            next_page = metadata.text("continue").into();
            if next_page.is_empty() {
                let version = Version(metadata.text("resourceVersion").into());
                report(Event::ListingEnded(&version));
                return Ok(version);
            }
            if !items.is_empty() {
                limit = (PAGE_BYTES * items.len() / body.len()).clamp(*PAGE_OBJECTS.start(), *PAGE_OBJECTS.end());
            }
        }
    }

    async fn watch(&self, version: &mut Version, report: &mut impl FnMut(Event)) -> Result<(), ApiError> {
        let (seconds, started) = (self.timeout.as_secs().max(1), tokio::time::Instant::now());
        let parameters = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            encode(&version.0)
        );
        let mut body = self.open(&parameters, "PartialObjectMetadata").await?.into_body();
        report(Event::Failed(None));
        let grace = self.timeout.min(GRACE);
        let stalled = tokio::time::sleep(self.timeout + grace);
        tokio::pin!(stalled);
        let mut pending = Vec::new();
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                () = &mut stalled => return Err(ApiError::new(0, "the watch has stalled")),
            };
            let data = match frame {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                // Whatever ends it, the next watch goes on from the last event, and tells if that is not possible.
                Some(Err(_)) | None => {
                    tokio::time::sleep_until(started + SHORTEST_RETRY).await;
                    return Ok(());
                }
            };
            // A busy engine may be behind the server, and still be reading when the watch has long ended there.
            let soon = tokio::time::Instant::now() + grace;
            if stalled.deadline() < soon {
                stalled.as_mut().reset(soon);
            }
            let end = memchr::memrchr(b'\n', &data).map(|at| pending.len() + at + 1);
            pending.extend_from_slice(&data);
            let Some(end) = end else { continue };
            let mut start = 0;
            for stop in memchr::memchr_iter(b'\n', &pending[..end]) {
                deliver(&Envelope::event(&pending[start..stop])?, version, report)?;
                start = stop + 1;
            }
            pending.drain(..end);
            pending.shrink_to(64 << 10);
        }
    }

    /// One listing of a small set of objects.
    pub async fn snapshot(&self) -> Result<Vec<Value>, ApiError> {
        let mut all = Vec::new();
        let mut collect = |event: Event| {
            if let Event::Page(objects) = event {
                all.extend(objects.iter().map(Outline::to_value));
            }
        };
        self.list(&mut collect).await.map(|_| all)
    }

    /// Keeps a whole copy of a small set of objects. It is none until the first listing.
    pub async fn mirror(self, copy: watch::Sender<Option<BTreeMap<Name, Value>>>) {
        let (mut listing, mut last_error, plural) = (BTreeMap::new(), String::new(), self.kind.plural.clone());
        let entry = |object: &Outline| Some(object.to_value()).map(|object| (Name::of(&object), object));
        self.follow(|event| match event {
            Event::ListingBegun => listing.clear(),
            Event::Page(objects) => listing.extend(objects.iter().filter_map(entry)),
            Event::ListingEnded(_) => drop(copy.send_replace(Some(std::mem::take(&mut listing)))),
            Event::Changed(object) => {
                copy.send_modify(|copy| copy.iter_mut().for_each(|copy| copy.extend(entry(object))))
            }
            Event::Deleted(name, _) => copy.send_modify(|copy| drop(copy.as_mut().map(|copy| copy.remove(name)))),
            Event::Failed(Some(error)) if error.message != last_error => {
                tracing::warn!("cannot watch {plural}: {error}");
                last_error.clone_from(&error.message);
            }
            Event::Failed(_) => {}
        })
        .await;
    }
}

fn deliver(event: &Envelope, version: &mut Version, report: &mut impl FnMut(Event)) -> Result<(), ApiError> {
    let (change, object) = (event.rest.text("type"), event.objects.first().ok_or(Garbled)?);
    if change == "ERROR" {
        return Err(ApiError::new(object.rest.get("code").unwrap_or_default(), object.rest.text("message")));
    }
    *version = object.version();
    match &*change {
        "ADDED" | "MODIFIED" => report(Event::Changed(object)),
        "DELETED" => report(Event::Deleted(&object.name(), version)),
        _ => {}
    }
    Ok(())
}
