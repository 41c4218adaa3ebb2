//! What each rule asks to be called for, and the fewest webhooks that ask for exactly that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::options::Address;
use super::{TIMEOUT, review};
use crate::admission::{Gate, Namespaces, Route};
use crate::rule::Operation;
use crate::units::labels::Selector;

/// One rule's interest in one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub rule: String,
    pub mutates: bool,
    /// Whether it writes other objects.
    pub creates: bool,
    /// Whether a request is refused when no answer comes.
    pub fails_closed: bool,
    pub group: String,
    pub version: String,
    pub plural: String,
    pub operations: BTreeSet<Operation>,
    pub namespaces: Namespaces,
    pub labels: Selector,
    pub names: Option<BTreeSet<String>>,
}

impl Hook {
    pub fn of(gate: &Gate) -> impl Iterator<Item = Self> {
        let names = gate.selector.fixed_names().map(BTreeSet::from_iter);
        let can_match = !gate.operations.is_empty() && names.as_ref().is_none_or(|names| !names.is_empty());
        gate.kinds.iter().filter(move |_| can_match).map(move |kind| Self {
            rule: gate.rule.name.to_string(),
            mutates: gate.mutates,
            creates: gate.creates,
            fails_closed: gate.fails_closed,
            group: kind.group.clone(),
            version: kind.version.clone(),
            plural: kind.plural.clone(),
            operations: gate.operations.clone(),
            namespaces: gate.namespaces.clone(),
            labels: gate.selector.fixed.labels.clone(),
            names: names.clone(),
        })
    }

    /// A hook of the engine's own. It judges the creation of ConfigMaps, and fails open. No rule's name has a dot, so
    /// `name` should.
    pub fn on_config_maps(name: &str, namespace: &str, labels: &str) -> Self {
        Self {
            rule: name.into(),
            mutates: false,
            creates: false,
            fails_closed: false,
            group: String::new(),
            version: "v1".into(),
            plural: "configmaps".into(),
            operations: [Operation::Create].into(),
            namespaces: Namespaces::Only([namespace.into()].into()),
            labels: labels.parse().unwrap_or_default(),
            names: None,
        }
    }

    /// Whether this is called for every request that `other` is, and fails the same way.
    fn covers(&self, other: &Hook) -> bool {
        let namespaces = match (&self.namespaces, &other.namespaces) {
            (Namespaces::Only(these), Namespaces::Only(those)) => these.is_superset(those),
            (Namespaces::Except(these), Namespaces::Except(those)) => these.is_subset(those),
            (Namespaces::Except(these), Namespaces::Only(those)) => these.is_disjoint(those),
            (Namespaces::Only(_), Namespaces::Except(_)) => false,
        };
        namespaces
            && (self.fails_closed, &self.version) == (other.fails_closed, &other.version)
            && self.operations.is_superset(&other.operations)
            && other.labels.implies(&self.labels)
            && self
                .names
                .as_ref()
                .is_none_or(|these| other.names.as_ref().is_some_and(|those| these.is_superset(those)))
    }
}

/// Rules of one kind, adjacent in name order, that share a call. `widest` covers them all.
struct Call<'a> {
    first: &'a str,
    last: &'a str,
    creates: bool,
    widest: &'a Hook,
}

/// The `webhooks` of a configuration, as the API server stores them.
///
/// The API server calls mutating webhooks in turn, so each one serves a range of rule names: whichever of them match a
/// request, rules run once each and in order.
pub fn webhooks(hooks: &[Hook], mutating: bool, address: &Address, authorities: &str) -> Vec<Value> {
    calls(hooks, mutating).iter().map(|call| webhook(call, address, authorities)).collect()
}

fn calls(hooks: &[Hook], mutating: bool) -> Vec<Call<'_>> {
    let by_name: BTreeMap<_, _> =
        hooks.iter().filter(|hook| hook.mutates == mutating).map(|h| ((&h.group, &h.plural, &h.rule), h)).collect();
    let mut calls: Vec<Call> = Vec::new();
    for hook in by_name.into_values() {
        let same_kind = |call: &&mut Call| (&call.widest.group, &call.widest.plural) == (&hook.group, &hook.plural);
        match calls.last_mut().filter(same_kind).filter(|call| call.widest.covers(hook) || hook.covers(call.widest)) {
            Some(call) => {
                call.last = &hook.rule;
                call.creates |= hook.creates;
                if hook.covers(call.widest) {
                    call.widest = hook;
                }
            }
            None => calls.push(Call { first: &hook.rule, last: &hook.rule, creates: hook.creates, widest: hook }),
        }
    }
    calls
}

fn webhook(call: &Call, address: &Address, authorities: &str) -> Value {
    let hook = call.widest;
    let route = match hook.mutates {
        true => Route::Mutate { first: call.first.into(), last: call.last.into() },
        false => Route::Validate,
    };
    let name = [call.first, &hook.plural, &hook.group, "kuberule.dev"].into_iter().filter(|part| !part.is_empty());
    let (operator, namespaces) = match &hook.namespaces {
        Namespaces::Only(namespaces) => ("In", namespaces),
        Namespaces::Except(namespaces) => ("NotIn", namespaces),
    };
    let namespace_selector = match namespaces.is_empty() {
        true => json!({}),
        false => json!({"matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": operator, "values": namespaces},
        ]}),
    };
    // `request.name` is empty for a generated name and when a collection is deleted.
    let named = |names| {
        let test = format!("o != null && has(o.metadata.name) && o.metadata.name in {}", json!(names));
        json!([{"name": "names", "expression": format!("[object, oldObject].exists(o, {test})")}])
    };
    json!({
        "name": name.collect::<Vec<_>>().join("."),
        "admissionReviewVersions": ["v1"],
        "clientConfig": address.client_config(&review::path(&route), authorities),
        "rules": [{
            "apiGroups": [hook.group],
            "apiVersions": [hook.version],
            "resources": [hook.plural],
            "operations": hook.operations,
            "scope": "*",
        }],
        "matchPolicy": "Equivalent",
        "namespaceSelector": namespace_selector,
        "objectSelector": hook.labels.to_label_selector(),
        "matchConditions": hook.names.as_ref().map(named),
        "failurePolicy": if hook.fails_closed { "Fail" } else { "Ignore" },
        "sideEffects": if call.creates { "NoneOnDryRun" } else { "None" },
        "timeoutSeconds": TIMEOUT.as_secs(),
        "reinvocationPolicy": hook.mutates.then_some("Never"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};

    use super::*;

    const PLACES: [&str; 2] = ["a", "b"];
    const PLURALS: [&str; 2] = ["pods", "services"];
    const OPERATIONS: [Operation; 2] = [Operation::Create, Operation::Update];

    fn hook(rule: &str, plural: &str, labels: &str) -> Hook {
        Hook {
            rule: rule.into(),
            mutates: true,
            creates: false,
            fails_closed: false,
            group: String::new(),
            version: "v1".into(),
            plural: plural.into(),
            operations: [Operation::Create].into(),
            namespaces: Namespaces::Except(BTreeSet::new()),
            labels: labels.parse().unwrap(),
            names: None,
        }
    }

    fn any_hook() -> impl Strategy<Value = Hook> {
        let places = || subsequence(PLACES.map(String::from).to_vec(), 1..=2).prop_map(BTreeSet::from_iter);
        let namespaces = prop_oneof![places().prop_map(Namespaces::Only), places().prop_map(Namespaces::Except)];
        let selector =
            (select(&PLURALS[..]), select(&["", "x", "x=a", "!x"][..]), namespaces, prop::option::of(places()));
        (selector, subsequence(&OPERATIONS[..], 1..=2), any::<bool>()).prop_map(
            |((plural, labels, namespaces, names), operations, fails_closed)| Hook {
                namespaces,
                names,
                fails_closed,
                operations: operations.into_iter().collect(),
                ..hook("", plural, labels)
            },
        )
    }

    /// The plural, operation, namespace, name and the label `x`.
    type Sent = (&'static str, Operation, &'static str, &'static str, Option<&'static str>);

    fn selects(hook: &Hook, (plural, operation, namespace, name, label): Sent) -> bool {
        let is_in_place = match &hook.namespaces {
            Namespaces::Only(named) => named.contains(namespace),
            Namespaces::Except(spared) => !spared.contains(namespace),
        };
        is_in_place
            && hook.plural == plural
            && hook.operations.contains(&operation)
            && hook.names.as_ref().is_none_or(|names| names.contains(name))
            && hook.labels.matches(|_| label)
    }

    #[test]
    fn neighbours_share_the_call_of_the_one_that_covers_them() {
        let hooks = [hook("c", "pods", ""), hook("b", "services", ""), hook("a", "pods", "x")];
        let calls = calls(&hooks, true).into_iter().map(|call| (call.first, call.last, call.widest.rule.as_str()));
        assert_eq!(calls.collect::<Vec<_>>(), [("a", "c", "c"), ("b", "b", "b")]);
    }

    proptest! {
        #![proptest_config(crate::units::seeded())]

        #[test]
        fn each_matching_rule_runs_once_in_order_and_no_call_is_wasted(mut hooks in prop::collection::vec(any_hook(), 0..10)) {
            hooks.iter_mut().enumerate().for_each(|(at, hook)| hook.rule = at.to_string());
            let calls = calls(&hooks, true);
            for bits in 0..48 {
                let bit = |at: usize| bits >> at & 1;
                let sent = (PLURALS[bit(0)], OPERATIONS[bit(1)], ["a", "c"][bit(2)], PLACES[bit(3)], PLACES.get(bits >> 4).copied());
                let matching: Vec<&Hook> = hooks.iter().filter(|hook| selects(hook, sent)).collect();
                let mut ran = Vec::new();
                for call in calls.iter().filter(|call| selects(call.widest, sent)) {
                    let served: Vec<&Hook> = matching.iter().copied().filter(|hook| (call.first..=call.last).contains(&&*hook.rule)).collect();
                    prop_assert!(!served.is_empty() && served.iter().all(|hook| hook.fails_closed == call.widest.fails_closed));
                    ran.extend(served);
                }
                prop_assert_eq!(ran, matching);
            }
        }
    }
}
