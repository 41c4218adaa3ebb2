//! `apply` and `patch`, and taking them back.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use foldhash::HashSet;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{
    Stop, Writer,
    steps::{AT_ONCE, LayerId, Share, Written},
};
use crate::{
    diagnostic::Diagnostic,
    engine::{Part, is_immutable},
    eval::{Halt, Manifest},
    merge::{Layered, MANAGER_PREFIX, Origin, Tier, Want, without_manager},
    object::{Instance, ObjectId, Projection, Stored},
    rule::{Access, Rule},
};

/// No watch reports that a stranger's object has gone, so the writer looks again this often.
const STRANGER_RECHECK: Duration = Duration::from_secs(30);

/// What a complete plan asks for.
#[derive(Default)]
pub struct Asked {
    pub layers: HashSet<LayerId>,
    pub keeps_finalizer: bool,
}

impl Writer<'_> {
    /// An object as it is, and with its record read, to be changed.
    pub(super) fn open(&self, object: &Stored) -> Result<(Value, Layered), Stop> {
        let value = object.parse().map_err(|error| Diagnostic::general(error.to_string()))?;
        let opened = Layered::open(value.clone(), self.instance);
        Ok((value, opened.map_err(|error| Diagnostic::general(format!("{}: {error}", object.id())))?))
    }

    /// Whether to look before creating. A creation that is refused is still a write request.
    pub(super) fn looks_first(&self) -> bool {
        self.pass.memo.failures > 0 || self.is_rehearsing()
    }

    pub(super) async fn apply(
        &self,
        manifest: &Manifest,
        share: &Share,
        adopt: bool,
        prune: bool,
        recreate: bool,
    ) -> Result<Option<Written>, Stop> {
        let (kind, name) = (&manifest.kind, &manifest.name);
        let id = ObjectId::new(kind, name);
        let known = self.notes.lock().latest.get(&id).cloned();
        let cached = known.map_or_else(|| self.turn.output(kind, name, false), Ok)?;
        let fetch =
            || async { Box::pin(self.fetch(kind, name)).await.map_err(|error| self.failure("get", &id, &error)) };
        // Only an applied object is cached whole.
        let is_whole =
            |object: &Arc<Stored>| self.open(object).is_ok_and(|(_, opened)| !opened.record.applied.is_empty());
        let existing = match cached {
            Some(object) if object.holders.contains(&self.turn.holder) && !adopt || is_whole(&object) => Some(object),
            None if !self.looks_first() && !adopt => None,
            _ => fetch().await?,
        };
        let object = match existing {
            Some(object) => object,
            None => match self.apply_new(manifest, share, prune).await? {
                Some(created) => return Ok(Some((None, Some(created)))),
                None => fetch().await?.ok_or(Stop::Conflict)?,
            },
        };
        if object.terminating {
            let error = Diagnostic::general(format!("{id} is being deleted, and will be made again once it has gone"));
            return Err(if object.marked { Halt::Waiting(error.to_string()).into() } else { Stop::retry(error) });
        }

        let (before, mut layered) = self.open(&object)?;
        if layered.record.origin != Some(Origin::Apply) && layered.record.applied.is_empty() {
            self.check_adoption(&id, &layered.object, adopt)?;
        }
        layered.record.keep = !prune;
        match self.hold(&object, &before, layered, Tier::Applied, share).await {
            Err(Stop::Retry { error, .. }) if recreate && is_immutable(error.message()) => {
                Box::pin(self.delete(&object, None)).await.and(Err(Stop::Again))
            }
            Ok(after) if Arc::ptr_eq(&after, &object) => Ok(None),
            after => Ok(Some((Some(object), Some(after?)))),
        }
    }

    fn check_adoption(&self, id: &ObjectId, object: &Value, adopt: bool) -> Result<(), Stop> {
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let is_applied = |record: &Value| record.as_str().is_some_and(|record| record.contains("\"applied\":"));
        let error = match annotations
            .into_iter()
            .find(|(key, record)| Instance::is_mark(key) && key.ends_with(&id.kind) && is_applied(record))
        {
            Some((key, _)) => Diagnostic::general(format!(
                "{id} belongs to the instance `{}`",
                key.split('.').next().unwrap_or_default()
            )),
            None if adopt => return Ok(()),
            None => Diagnostic::general(format!("{id} exists, and this instance did not apply it"))
                .help("set `adopt: true` to take it over"),
        };
        Err(Stop::Retry { error, at_least: Duration::ZERO, at_most: STRANGER_RECHECK })
    }

    /// None if the object exists already.
    async fn apply_new(&self, manifest: &Manifest, share: &Share, prune: bool) -> Result<Option<Arc<Stored>>, Stop> {
        let mut layered = Layered::default();
        (layered.record.origin, layered.record.keep) = (Some(Origin::Apply), !prune);
        layered.hold(Tier::Applied, &self.turn.holder, share.want.clone(), None, &manifest.kind.schema);
        let sent = layered.close(self.instance);
        match self.create(&manifest.kind, &manifest.name, &sent).await? {
            Some(created) => self.compare(created, Tier::Applied, &share.want, &sent).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn patch(&self, target: &Arc<Stored>, share: &Share) -> Result<(), Stop> {
        let Some(object) = self.current(target) else { return Ok(()) };
        let (before, layered) = self.open(&object)?;
        self.hold(&object, &before, layered, Tier::Patched, share).await.map(drop)
    }

    async fn hold(
        &self,
        object: &Arc<Stored>,
        before: &Value,
        mut layered: Layered,
        tier: Tier,
        share: &Share,
    ) -> Result<Arc<Stored>, Stop> {
        let keep = layered.layers(tier).contains_key(&self.turn.holder).then(|| share.keep()).flatten();
        let conflicts = layered.hold(tier, &self.turn.holder, share.want.clone(), keep.as_deref(), &object.kind.schema);
        let (restored, sent) = (layered.restored, layered.close(self.instance));
        let mut written = self.update(object, before, &sent, false).await?;
        if !Arc::ptr_eq(&written, object) {
            written = self.compare(written, tier, &share.want, &sent).await?;
            written = if restored { Box::pin(self.disown(written)).await? } else { written };
        }
        match conflicts.first() {
            Some(conflict) => Err(Diagnostic::general(format!("{}: {conflict}", object.id())).into()),
            None => Ok(written),
        }
    }

    /// If the server stored something other than what was sent, records that, so that it is never taken for drift.
    async fn compare(&self, written: Arc<Stored>, tier: Tier, want: &Want, sent: &Value) -> Result<Arc<Stored>, Stop> {
        let got = written.value();
        if want.is_met_by(Some(&got)) {
            let is_foreseen =
                written.holders.contains(&self.turn.holder) && !self.would_notice(&written, tier, sent, &got);
            self.notes.lock().foreseen += usize::from(is_foreseen);
            return Ok(written);
        }
        if self.current(&written).is_none() {
            return Ok(written);
        }
        let (got, mut layered) = self.open(&written)?;
        layered.note_echoes(want, sent);
        Box::pin(self.update(&written, &got, &layered.close(self.instance), false)).await
    }

    /// Whether the rule's `object` now reads differently. A holder never sees its own patch, but it does see what the
    /// server changed along with it, such as the generation.
    fn would_notice(&self, written: &Stored, tier: Tier, sent: &Value, got: &Value) -> bool {
        let needs = self.pass.rule.iter().flat_map(|rule| &rule.needs);
        let mut reads = needs.filter(|need| need.kind.kind == written.kind.kind);
        static IDENTITY: LazyLock<Projection> = LazyLock::new(Projection::identity);
        self.is_subject(written)
            && (tier == Tier::Applied
                || IDENTITY.differs(sent, got)
                || reads.any(|need| matches!(&need.access, Access::Read(read) if read.differs(sent, got))))
    }

    /// Putting a value back makes the rule its field manager, which would block its real owner's server-side apply.
    async fn disown(&self, mut object: Arc<Stored>) -> Result<Arc<Stored>, Stop> {
        const TRIES: usize = 5;
        let manager = format!("{MANAGER_PREFIX}{}", self.turn.holder.rule);
        for _ in (0..TRIES).filter(|_| !self.is_rehearsing()) {
            let reply = self.get(&object.kind, &object.name, Part::Object).await.ok().flatten().unwrap_or_default();
            let live: Value = serde_json::from_slice(&reply).unwrap_or_default();
            let Some(entries) = without_manager(&live, &manager).filter(|_| live["metadata"]["uid"] == *object.uid)
            else {
                break;
            };
            let Ok(seen) = self.turn.learn(&object.kind, &reply, false) else { break };
            let is_unchanged = seen.version == object.version;
            match self.patch_part(&seen, Part::Object, json!({"metadata": {"managedFields": entries}})).await {
                Err(Stop::Conflict) => continue,
                Ok(written) if is_unchanged => object = written,
                // The rest of the plan has not seen what others changed meanwhile.
                written => return written.and(Err(Stop::Again)),
            }
            break;
        }
        Ok(object)
    }

    /// Takes back whatever the holder holds and did not ask for.
    pub(super) async fn take_back(&self, rule: &Rule, asked: &Asked, needs_no_consent: bool) -> Result<(), Stop> {
        let (mut unasked, mut seen) = (Vec::new(), HashSet::default());
        let holdings = self.turn.holdings().into_iter().filter(|(_, account)| *account == rule.account);
        for (cached, _) in holdings {
            let Some(object) = self.current(&cached) else { continue };
            let is_asked = |tier| asked.layers.contains(&(object.id(), tier));
            let marks = object.holders.iter().filter(|holder| **holder == self.turn.holder).count();
            if (marks == 1 && is_asked(Tier::Applied) != is_asked(Tier::Patched)) || !seen.insert(object.id()) {
                continue;
            }
            if !asked.keeps_finalizer {
                Box::pin(self.set_finalizer(&object, false)).await?;
            }
            let Some(object) = self.current(&object) else { continue };
            // Anyone can write a record that names this holder, so an unreadable one must not hold up the rest.
            let Ok((_, layered)) = self.open(&object) else { continue };
            let is_dropped = |tier: &Tier| layered.layers(*tier).contains_key(&self.turn.holder) && !is_asked(*tier);
            let tiers: Vec<Tier> = [Tier::Patched, Tier::Applied].into_iter().filter(is_dropped).collect();
            // An output that is already on its way out needs nothing more.
            let is_going = object.terminating && tiers == [Tier::Applied];
            unasked.extend((!tiers.is_empty() && !is_going).then_some((object, tiers)));
        }
        if !unasked.is_empty() {
            self.require_fresh_reads()?;
            let needs_consent = rule.needs_consent && !needs_no_consent && !self.is_audit();
            if needs_consent && !self.turn.may_take_back(unasked.len(), self.pass.memo.is_broad) {
                return Ok(());
            }
            let pending: Vec<_> = unasked.iter().map(|(object, tiers)| Box::pin(self.release(object, tiers))).collect();
            let results: Vec<_> = futures::stream::iter(pending).buffer_unordered(AT_ONCE).collect().await;
            results.into_iter().collect::<Result<(), _>>().map_err(|stop| stop.at(&rule.site))?;
        }
        self.notes.lock().is_settled = true;
        Ok(())
    }

    async fn release(&self, object: &Arc<Stored>, tiers: &[Tier]) -> Result<(), Stop> {
        let (before, mut layered) = self.open(object)?;
        tiers.iter().for_each(|tier| layered.release(*tier, &self.turn.holder, &object.kind.schema));
        let record = &layered.record;
        if tiers.contains(&Tier::Applied)
            && record.applied.is_empty()
            && record.origin == Some(Origin::Apply)
            && !record.keep
        {
            return self.delete(object, None).await.map(drop);
        }
        let restored = layered.restored;
        // The record goes last, so that it outlives a crash between the two requests.
        let written = self.update(object, &before, &layered.close(self.instance), true).await?;
        if restored { self.disown(written).await.map(drop) } else { Ok(()) }
    }
}
