//! The actions that are never taken back.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Stop, Writer, send::hash, steps::Written};
use crate::{
    diagnostic::Diagnostic,
    endpoint::{Call, CallOutcome},
    engine::{Part, Verb, Write},
    eval::{Edit, Effect, Manifest, Plan, Reading, Step, View},
    merge::merge_patch,
    object::{DOMAIN, Instance, KindRef, Name, ObjectId, Stored, fingerprint, stamp},
    rule::{WARN_EVENT, is_collection, syntax::EventSpec},
};

/// Within what the API server takes for an Event's message.
pub fn shortened(message: &str) -> &str {
    &message[..message.floor_char_boundary(1024)]
}

impl EventSpec {
    /// The Event that says this for the first time. `reporter` is a rule's, or the engine's own.
    pub fn body(&self, metadata: Value, about: Value, reporter: &str, instance: &Instance, now: Timestamp) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": metadata,
            "involvedObject": about,
            "type": self.severity.as_deref().unwrap_or("Normal"),
            "reason": self.reason,
            "message": shortened(&self.message),
            "source": {"component": self.source.as_deref().unwrap_or("kuberule")},
            "reportingComponent": reporter,
            "reportingInstance": instance.name(),
            "firstTimestamp": stamp(now),
            "lastTimestamp": stamp(now),
            "count": 1,
        })
    }
}

impl Writer<'_> {
    pub(super) fn stamp(&self) -> String {
        stamp(self.pass.now)
    }

    /// Whether this has been sent while it has been asked for. If so, it stays remembered.
    fn is_sent(&self, key: u64) -> bool {
        let mut notes = self.notes.lock();
        let earlier = self.pass.memo.sent.get(&key).or(notes.sent.get(&key)).cloned();
        notes.given_up = notes.given_up.take().or(earlier.clone().flatten());
        earlier.map(|earlier| notes.sent.insert(key, earlier)).is_some()
    }

    fn note_sent(&self, key: u64) {
        self.notes.lock().sent.insert(key, None);
    }

    pub(super) async fn one_way(&self, step: &Step) -> Result<Option<Written>, Stop> {
        // A scheduled plan that was cut short goes on where it stopped.
        let once = step.effect.object().filter(|_| self.pass.memo.is_due).map(|object| hash((step.action, object)));
        if once.is_some_and(|key| self.pass.memo.sent.contains_key(&key)) {
            return Ok(None);
        }
        let written = match &step.effect {
            Effect::Create(manifest) => self.create_if_absent(manifest).await?.map(|created| (None, Some(created))),
            Effect::Event { target, event } => self.event(target, event).await.map(|()| None)?,
            Effect::Call(call) => self.call(call).await?.then_some((None, None)),
            Effect::Warn(message) => {
                if !self.is_sent(hash(message)) {
                    tracing::warn!(name: WARN_EVENT, holder = %self.turn.holder, "{message}");
                    self.note_sent(hash(message));
                }
                None
            }
            Effect::Edit { target, .. } | Effect::Scale { target, .. } | Effect::Delete { target, .. } => {
                let Some(before) = self.current(target) else { return Ok(None) };
                let after = match &step.effect {
                    Effect::Edit { edit, .. } => Some(self.edit(&before, edit).await?),
                    Effect::Scale { replicas, .. } => Some(self.scale(&before, *replicas).await?),
                    Effect::Delete { grace_seconds, .. } if is_deleted_enough(&before, *grace_seconds) => {
                        Some(before.clone())
                    }
                    Effect::Delete { grace_seconds, .. } => self.delete(&before, *grace_seconds).await?,
                    _ => None,
                };
                after.as_ref().is_none_or(|after| !Arc::ptr_eq(after, &before)).then_some((Some(before), after))
            }
            Effect::Apply { .. } | Effect::Patch { .. } | Effect::Deny(_) => None,
        };
        once.into_iter().for_each(|key| self.note_sent(key));
        Ok(written)
    }

    /// None if the object exists already.
    async fn create_if_absent(&self, manifest: &Manifest) -> Result<Option<Arc<Stored>>, Stop> {
        let (kind, name) = (&manifest.kind, &manifest.name);
        let id = ObjectId::new(kind, name);
        if self.turn.output(kind, name, true)?.is_some()
            || self.fetch(kind, name).await.map_err(|error| self.failure("get", &id, &error))?.is_some()
        {
            return Ok(None);
        }
        // After losing a race, the next pass reads the winner's object.
        self.create(kind, name, &manifest.created(self.instance)).await?.map(Some).ok_or(Stop::Conflict)
    }

    async fn edit(&self, object: &Arc<Stored>, edit: &Edit) -> Result<Arc<Stored>, Stop> {
        let (before, mut layered) = self.open(object)?;
        let refuse = |reason: String| Diagnostic::general(format!("cannot edit {}: {reason}", object.id()));
        edit.apply(&mut layered.object, &object.kind.schema).map_err(|error| refuse(error.to_string()))?;
        if !layered.object["metadata"].is_object() {
            return Err(refuse("the result has no metadata".into()).into());
        }
        let after = if object.marked { layered.close(self.instance) } else { layered.object };
        // The server may drop or rewrite what was sent. Sending it again to the same version would do no more.
        let key = || hash((&object.uid, &object.version.0, merge_patch(&before, &after)));
        if after == before || self.is_sent(key()) {
            return Ok(object.clone());
        }
        let written = self.update(object, &before, &after, false).await?;
        if written.version == object.version && !self.is_rehearsing() {
            self.note_sent(key());
            return Ok(object.clone());
        }
        Ok(written)
    }

    async fn scale(&self, object: &Arc<Stored>, replicas: u32) -> Result<Arc<Stored>, Stop> {
        let before = object.value();
        let mut current = before["spec"]["replicas"].as_u64();
        // A custom resource may keep its count anywhere.
        if current.is_none() {
            let scale = self
                .get(&object.kind, &object.name, Part::Scale)
                .await
                .map_err(|error| self.failure("scale", &object.id(), &error))?;
            let scale: Option<Value> = scale.and_then(|scale| serde_json::from_slice(&scale).ok());
            current = scale.map(|scale| scale["spec"]["replicas"].as_u64().unwrap_or_default());
        }
        let patch = json!({"spec": {"replicas": replicas}});
        if current == Some(replicas.into()) {
            Ok(object.clone())
        } else if self.is_rehearsing() {
            let mut after = before.clone();
            json_patch::merge(&mut after, &patch);
            self.update(object, &before, &after, false).await
        } else {
            self.find_rival(object).await;
            self.patch_part(object, Part::Scale, patch).await
        }
    }

    /// An Event is named after what it says, so that a restarted engine finds it and does not say it again.
    async fn event(&self, target: &Stored, event: &EventSpec) -> Result<(), Stop> {
        let key = hash((&target.uid, event));
        if self.is_sent(key) || self.is_audit() {
            return Ok(());
        }
        let kind = self.turn.kind(&KindRef::new("Event", Some("v1")))?;
        let namespace = Some(target.name.namespace()).filter(|namespace| !namespace.is_empty()).unwrap_or("default");
        let about = target.name.name().replace(|char: char| !char.is_ascii_alphanumeric(), "-").to_lowercase();
        let about = about[..about.len().min(200)].trim_matches('-');
        let name = Name::new(
            namespace,
            format!("{about}.{}", fingerprint(&(self.instance.name(), &self.turn.holder, &target.uid, event)))
                .trim_start_matches('.'),
        );
        let id = ObjectId::new(&kind, &name);
        let verb = match self.get(&kind, &name, Part::Object).await.map_err(|error| self.failure("get", &id, &error))? {
            Some(_) if self.pass.is_first || self.is_rehearsing() => None,
            Some(earlier) => {
                let count =
                    serde_json::from_slice::<Value>(&earlier).ok().and_then(|earlier| earlier["count"].as_u64());
                Some(Verb::Patch(Part::Object, json!({"count": count.unwrap_or(1) + 1, "lastTimestamp": self.stamp()})))
            }
            None => {
                let body = self.event_body(target, event, &name);
                (!self.rehearse(Write::Object { kind: &kind, id: id.clone(), before: None, after: Some(&body) }))
                    .then_some(Verb::Create(body))
            }
        };
        if let Some(verb) = verb {
            match self.send(&kind, &name, verb).await.map_err(|error| (error.code, self.failure("create", &id, &error)))
            {
                // A namespace that is being deleted takes no Events, and must not wait for one.
                Ok(_) | Err((409, _) | (_, Stop::Halt(_))) => {}
                Err((_, stop)) => return Err(stop),
            }
        }
        self.note_sent(key);
        Ok(())
    }

    fn event_body(&self, target: &Stored, event: &EventSpec, name: &Name) -> Value {
        let capitalised = |word: &str| {
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
        };
        let rule = &self.turn.holder.rule;
        let mut about = json!({"apiVersion": target.kind.api_version(), "kind": target.kind.kind, "name": target.name.name(), "uid": target.uid});
        if target.kind.namespaced {
            about["namespace"] = target.name.namespace().into();
        }
        let reason = event.reason.clone().unwrap_or_else(|| rule.split('-').map(capitalised).collect());
        let metadata = json!({"namespace": name.namespace(), "name": name.name()});
        let event = EventSpec { reason: Some(reason), ..event.clone() };
        event.body(metadata, about, &format!("{DOMAIN}/{rule}"), self.instance, self.pass.now)
    }

    /// Nothing outside can check a version of the cluster, and the cache may lag. So before something is deleted there,
    /// the API server is asked for each object that the rule named and did not find.
    pub(super) async fn confirm_absences(&self, plan: &Plan, step: &Step) -> Result<(), Stop> {
        let Effect::Call(call) = &step.effect else { return Ok(()) };
        if !call.is_deletion() || self.is_sent(hash(call)) {
            return Ok(());
        }
        let is_absence = |reading: &&Reading| reading.found.is_empty() && !is_collection(&reading.kind.api_version());
        for Reading { kind, query, .. } in plan.readings.iter().filter(is_absence) {
            let namespace = query.namespace.as_deref().or((!kind.namespaced).then_some(""));
            let Some(name) = namespace.zip(query.name.as_deref()).map(|(namespace, name)| Name::new(namespace, name))
            else {
                continue;
            };
            let found = self
                .get(kind, &name, Part::Object)
                .await
                .map_err(|error| self.failure("get", &ObjectId::new(kind, &name), &error))?;
            if found
                .is_some_and(|json| serde_json::from_slice(&json).map_or(true, |object| query.matches_value(&object)))
            {
                return Err(Stop::Conflict);
            }
        }
        Ok(())
    }

    /// Returns whether a request was made.
    async fn call(&self, call: &Call) -> Result<bool, Stop> {
        let (key, is_check) = (hash(call), call.is_check());
        if !is_check && self.is_sent(key) {
            return Ok(false);
        }
        if !is_check && self.rehearse(Write::Call(call)) {
            self.notes.lock().sent.extend((!self.is_audit()).then_some((key, None)));
            return Ok(false);
        }
        let outcome = self.cluster.call(call).await;
        let mut notes = self.notes.lock();
        let describe = |reason: &str| notes.secrets.redact(&format!("{call}: {reason}"));
        let given_up = match outcome {
            CallOutcome::Done => None,
            CallOutcome::GiveUp { reason } if !is_check => Some(describe(&reason)),
            CallOutcome::GiveUp { reason } => return Err(Stop::retry(Diagnostic::general(describe(&reason)))),
            CallOutcome::Retry { reason, after } => {
                let error = Diagnostic::general(describe(&reason));
                return Err(Stop::Retry { error, at_least: after.unwrap_or_default(), at_most: Duration::MAX });
            }
        };
        if !is_check {
            tracing::info!(rule = &*self.turn.holder.rule, "call {}", notes.secrets.redact(&call.to_string()));
            notes.writes += 1;
            notes.given_up = notes.given_up.take().or(given_up.clone());
            notes.sent.insert(key, given_up);
        }
        Ok(!is_check)
    }
}

/// Whether it is already being deleted, with no more grace than is asked for.
fn is_deleted_enough(object: &Stored, grace_seconds: Option<u64>) -> bool {
    let current = || object.metadata().unwrap_or_default()["deletionGracePeriodSeconds"].as_u64().unwrap_or_default();
    object.terminating && grace_seconds.is_none_or(|asked| current() <= asked)
}
