//! The net effect of the writes that a dry run leaves out, and what the API server would make of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::Client;
use serde_json::{Value, json};

use crate::{
    endpoint::Call,
    engine::{ApiError, Part, Rehearsal, Verb, Write},
    live::api::{self, Manner},
    merge::{MANAGER_PREFIX, merge_patch},
    object::{Holder, ObjectId, Secrets, is_secret},
    schema::Kind,
};

#[derive(Default)]
pub struct Changes {
    pub objects: BTreeMap<ObjectId, Change>,
    pub calls: Vec<(Holder, Call, Secrets)>,
}

/// One object before its first write and after its last.
pub struct Change {
    pub kind: Arc<Kind>,
    pub holders: BTreeSet<Holder>,
    pub secrets: Secrets,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// A change as the server would store it.
pub struct Preview {
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// If there is one, `after` is what would be sent.
    pub refusal: Option<ApiError>,
}

/// Removes what differs from one write to the next, or is made up in a dry run.
pub fn without_server_fields(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        for field in ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"] {
            metadata.remove(field);
        }
    }
    object
}

impl Changes {
    pub fn note(&mut self, Rehearsal { holder, secrets, write }: Rehearsal) {
        match write {
            Write::Call(call) => self.calls.push((holder.clone(), call.clone(), secrets.clone())),
            Write::Object { kind, id, before, after } => {
                let change = self.objects.entry(id).or_insert_with(|| Change {
                    kind: kind.clone(),
                    holders: BTreeSet::new(),
                    secrets: Secrets::default(),
                    before: before.cloned().map(without_server_fields),
                    after: None,
                });
                change.holders.insert(holder.clone());
                change.secrets.extend(secrets);
                before
                    .into_iter()
                    .chain(after)
                    .filter(|_| is_secret(kind))
                    .for_each(|secret| change.secrets.learn(secret));
                change.after = after.cloned().map(without_server_fields);
            }
        }
    }
}

impl Change {
    pub fn is_event(&self) -> bool {
        self.kind.kind == "Event" && self.after.as_ref().is_some_and(|event| event.get("reportingInstance").is_some())
    }

    /// Sends the change as a dry run, of which the server stores nothing.
    pub async fn preview(&self, id: &ObjectId, client: &Client) -> Preview {
        let (before, after, refusal) = match self.ask(id, client).await {
            Ok((before, after)) => (before.map(without_server_fields), after.map(without_server_fields), None),
            Err(refusal) => (self.before.clone(), self.after.clone(), Some(refusal)),
        };
        Preview { before, after, refusal }
    }

    async fn ask(&self, id: &ObjectId, client: &Client) -> Result<(Option<Value>, Option<Value>), ApiError> {
        let rule = self.holders.first().map_or("", |holder| &holder.rule);
        let manner = Manner { field_manager: &format!("{MANAGER_PREFIX}{rule}"), dry_run: true };
        let send = async |verb: Verb| {
            let reply = api::send(client, &self.kind, &id.name, &verb, manner).await?;
            serde_json::from_slice::<Value>(&reply).map_err(|_| ApiError::new(0, "the reply is not an object"))
        };
        let status = |object: &Value| object.get("status").filter(|_| self.kind.has_status).cloned();
        let set_status = |object: &mut Value, status: Option<Value>| {
            if let Some(sections) = object.as_object_mut().filter(|_| self.kind.has_status) {
                sections.remove("status");
                sections.extend(status.map(|status| ("status".into(), status)));
            }
        };
        match (&self.before, &self.after) {
            (None, None) => Ok((None, None)),
            (Some(before), None) => send(Verb::Delete(json!({}))).await.map(|_| (Some(before.clone()), None)),
            (None, Some(after)) => {
                let mut created = send(Verb::Create(after.clone())).await?;
                set_status(&mut created, status(after));
                Ok((None, Some(created)))
            }
            (Some(before), Some(after)) => {
                let Some(mut patch) = merge_patch(before, after) else { return Ok((None, None)) };
                let status_patch = status(&patch);
                set_status(&mut patch, None);
                let live = send(Verb::Get(Part::Object)).await?;
                let mut patched =
                    if patch == json!({}) { live.clone() } else { send(Verb::Patch(Part::Object, patch)).await? };
                let with_status = match status_patch {
                    Some(status) => send(Verb::Patch(Part::Status, json!({"status": status}))).await?,
                    None => live.clone(),
                };
                set_status(&mut patched, status(&with_status));
                Ok((Some(live), Some(patched)))
            }
        }
    }
}
