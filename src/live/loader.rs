//! Follows the bundles in files and in ConfigMaps, and hands the controller each new rule set.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use serde_json::Value;
use tokio::sync::watch;

use super::{
    Controller,
    bundles::Bundles,
    config_maps::{self, ConfigMapOptions},
    loads::{Edition, Load, Loads},
    state,
};
use crate::{
    diagnostic::Diagnostic,
    engine::shortened,
    load::{self, Bundle},
    object::{Name, fingerprint},
    reload::Changes,
    rule,
};

/// The newest version of a bundle, as read.
struct Offer {
    bundle: Result<Bundle, Diagnostic>,
    config_map: Option<Edition>,
}

pub struct Loader<Overrides> {
    paths: Vec<PathBuf>,
    read_overrides: Overrides,
    options: ConfigMapOptions,
    overrides: Result<Value, Diagnostic>,
    bundles: Bundles,
    /// Of each bundle as last offered, with the overrides.
    digests: BTreeMap<String, String>,
    editions: BTreeMap<String, Edition>,
    loads: Loads,
    /// The bundles that have been offered since the last rule set.
    offered: Vec<String>,
}

impl<Overrides: Fn() -> Result<Value, Diagnostic>> Loader<Overrides> {
    /// Reads the files. Whoever starts the process can mend them, so at this point they must be right.
    pub fn new(
        paths: Vec<PathBuf>,
        read_overrides: Overrides,
        options: ConfigMapOptions,
    ) -> Result<Self, Vec<Diagnostic>> {
        let mut loader = Self {
            overrides: Ok(read_overrides()?),
            paths,
            read_overrides,
            options,
            bundles: Bundles::default(),
            digests: BTreeMap::new(),
            editions: BTreeMap::new(),
            loads: Loads::new(),
            offered: Vec::new(),
        };
        let bundles = loader.read_files();
        let refused: Vec<_> = loader.bundles.settle().1.into_values().flatten().collect();
        if !refused.is_empty() {
            return Err(refused);
        }
        // No more than a warning: a reload may have dropped the value's last use, and a restart must still succeed.
        if let (Ok(overrides), false) = (&loader.overrides, options.configmaps) {
            let strays = load::strays(overrides, &[], bundles.iter().flat_map(Bundle::sources));
            strays.iter().for_each(|stray| tracing::warn!("{}", stray.error));
        }
        Ok(loader)
    }

    /// Runs for ever. `changes` must have been watching the files since before they were read.
    pub async fn run(mut self, controller: &Controller, mut changes: Changes) {
        let (accounts, timeout) = (&controller.remote.accounts, controller.options.watch_timeout);
        let (copy, mut seen) = watch::channel((!self.options.configmaps).then(BTreeMap::new));
        let (is_mirrored, earlier) = (self.options.configmaps, OnceCell::new());
        let mirror = async {
            if is_mirrored {
                let loads = state::loads(&state::read(controller).await);
                earlier.get_or_init(|| loads);
                config_maps::source(accounts.own(), accounts.namespace(), timeout).mirror(copy).await;
            }
        };
        let follow = async {
            let mut was_whole = None;
            loop {
                let config_maps = seen.borrow_and_update().clone();
                if let (Some(all), Some(earlier), false) = (&config_maps, earlier.get(), was_whole == Some(true)) {
                    self.seat_incumbents(all, earlier, controller);
                }
                let is_any_gone = config_maps.as_ref().is_some_and(|all| self.read_config_maps(all, controller));
                let is_whole = config_maps.is_some();
                if is_any_gone || !self.offered.is_empty() || was_whole != Some(is_whole) {
                    self.publish(controller, is_whole);
                }
                was_whole = Some(is_whole);
                tokio::select! {
                    _ = changes.next() => {
                        self.overrides = (self.read_overrides)();
                        self.read_files();
                    }
                    Ok(()) = seen.changed() => {}
                }
            }
        };
        tokio::join!(mirror, follow);
    }

    /// Returns the bundles that could be read.
    fn read_files(&mut self) -> Vec<Bundle> {
        let mut read = Vec::new();
        for path in self.paths.clone() {
            let bundle = load::bundle(&path);
            read.extend(bundle.iter().cloned());
            self.offer(path.display().to_string(), Offer { bundle, config_map: None });
        }
        read
    }

    /// Loads first the bundles that ran before a restart. Otherwise one that was refused for repeating a rule's name
    /// could now win that name, and take back the other's work.
    fn seat_incumbents(&mut self, all: &BTreeMap<Name, Value>, earlier: &Loads, controller: &Controller) {
        let accepted = earlier.values().filter(|load| load.error.is_none()).filter_map(|load| load.config_map.as_ref());
        let accepted: HashSet<&str> = accepted.map(|edition| edition.name.as_str()).collect();
        let mut incumbents = all.clone();
        incumbents.retain(|name, _| accepted.contains(name.name()));
        self.read_config_maps(&incumbents, controller);
        self.bundles.settle();
    }

    /// Returns whether a bundle has gone.
    fn read_config_maps(&mut self, all: &BTreeMap<Name, Value>, controller: &Controller) -> bool {
        let mut gone = std::mem::take(&mut self.editions);
        for object in all.values().filter(|object| config_maps::is_for(object, &controller.engine.settings().instance))
        {
            let (edition, bundle) = config_maps::read(object);
            let source = format!("configmap/{}", edition.name);
            gone.remove(&source);
            self.offer(source, Offer { bundle, config_map: Some(edition) });
        }
        for source in gone.keys() {
            tracing::info!(bundle = source, "the bundle is gone, and its work stays in place");
            self.bundles.remove(source);
            self.digests.remove(source);
        }
        !gone.is_empty()
    }

    fn offer(&mut self, source: String, Offer { bundle, config_map }: Offer) {
        let read = bundle.and_then(|bundle| Ok((bundle, self.overrides.clone()?)));
        let content = read.as_ref().map(|(bundle, values)| (&bundle.digest, values)).map_err(ToString::to_string);
        let digest = fingerprint(&(content, &config_map));
        if self.digests.insert(source.clone(), digest.clone()) != Some(digest) {
            let compiled = read.map_err(Vec::from).and_then(|(bundle, values)| {
                let bundle = rule::compile(&bundle, &values)?;
                Ok(if config_map.is_some() { self.options.admit(bundle)? } else { bundle })
            });
            self.bundles.offer(&source, compiled);
            self.offered.push(source.clone());
        }
        self.editions.extend(config_map.map(|edition| (source, edition)));
    }

    /// Until the ConfigMaps have been listed, the set is not whole, and no rule is taken for removed.
    fn publish(&mut self, controller: &Controller, is_whole: bool) {
        let (mut rules, refused) = self.bundles.settle();
        rules.incomplete |= !is_whole;
        let load = |source: &String| Load {
            config_map: self.editions.get(source).cloned(),
            rules: self.bundles.count_running(source),
            error: refused.get(source).map(|errors| {
                shortened(&errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")).to_owned()
            }),
        };
        let loads: Loads = self.digests.keys().map(|source| (source.clone(), load(source))).collect();
        let offered = std::mem::take(&mut self.offered);
        let is_news =
            |(source, load): &(&String, &Load)| offered.contains(source) || self.loads.get(*source) != Some(load);
        controller.reloads.send_modify(|reloads| {
            for (source, load) in loads.iter().filter(is_news) {
                if load.error.is_some() {
                    reloads.refused += 1;
                    tracing::error!(bundle = source, "{}", load.describe());
                } else {
                    reloads.accepted += 1;
                    tracing::info!(
                        bundle = source,
                        "{}{}",
                        if self.loads.contains_key(source) { "re" } else { "" },
                        load.describe()
                    );
                }
            }
            reloads.latest = is_whole.then(|| loads.clone());
        });
        self.loads = loads;
        controller.set_rules(rules);
        controller.signals.progress.notify_one();
    }
}
