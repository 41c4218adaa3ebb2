//! A stateful stand-in for the StorageOS API, with versions, expiring tokens and injectable failures.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::http_server::{Answer, Asked, HttpServer};

pub const PASSWORD: &str = "stand-in-password";

const RESERVED: [&str; 2] = ["storageos.com/", "csi.storage.k8s.io/"];

pub struct StandIn {
    pub server: HttpServer,
    state: Arc<Mutex<State>>,
}

type Interceptor = Box<dyn FnMut(&Asked) -> Option<Answer> + Send>;

#[derive(Default)]
struct State {
    /// By path below `/v2`.
    items: BTreeMap<String, Value>,
    counter: u64,
    tokens: Vec<String>,
    interceptor: Option<Interceptor>,
    exchanges: Vec<(Asked, Answer)>,
}

impl StandIn {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let serving = state.clone();
        let server = HttpServer::start(move |asked| {
            let mut state = serving.lock();
            if let Some(answer) = state.interceptor.as_mut().and_then(|intercept| intercept(asked)) {
                return answer;
            }
            let answer =
                state.answer(asked).unwrap_or_else(|(status, error)| Answer::new(status, json!({"error": error})));
            state.exchanges.push((asked.clone(), answer.clone()));
            answer
        });
        Self { server, state }
    }

    /// Each `add_` gives the path of the new item.
    pub fn add_node(&self, name: &str, health: &str) -> String {
        let capacity = json!({"total": 100, "free": 60, "available": 50});
        let node =
            json!({"name": name, "health": health, "capacity": capacity, "ioEndpoint": "10.0.0.1:5703", "labels": {}});
        self.state.lock().add("/nodes", node)
    }

    pub fn add_namespace(&self, name: &str) -> String {
        self.state.lock().add("/namespaces", json!({"name": name}))
    }

    pub fn add_volume(&self, namespace: &str, name: &str) -> String {
        let volume = json!({
            "name": name, "description": "kept", "namespaceID": self.get(namespace)["id"], "labels": {},
            "fsType": "ext4", "sizeBytes": 5u64 << 30, "attachmentType": "detached", "nfs": null, "replicas": null,
            "master": {"id": "m", "nodeID": "n", "hostname": "host", "health": "online", "promotable": true},
        });
        self.state.lock().add(&format!("{namespace}/volumes"), volume)
    }

    /// Null if there is no such item.
    pub fn get(&self, path: &str) -> Value {
        self.state.lock().items.get(path).cloned().unwrap_or_default()
    }

    pub fn list(&self, collection: &str) -> Vec<Value> {
        self.state.lock().list(collection)
    }

    /// Applies a JSON merge patch, as another client would.
    pub fn change(&self, path: &str, patch: Value) {
        self.state.lock().change(path, &patch);
    }

    /// Applies a patch and keeps the version, as a change of health may.
    pub fn drift(&self, path: &str, patch: Value) {
        json_patch::merge(self.state.lock().items.get_mut(path).unwrap(), &patch);
    }

    pub fn remove(&self, path: &str) {
        self.state.lock().items.remove(path);
    }

    pub fn expire_tokens(&self) {
        self.state.lock().tokens.clear();
    }

    /// Lets `intercept` answer first, in place of any earlier one.
    pub fn intercept(&self, intercept: impl FnMut(&Asked) -> Option<Answer> + Send + 'static) {
        self.state.lock().interceptor = Some(Box::new(intercept));
    }

    /// Fails the requests whose path ends in `suffix`.
    pub fn fail(&self, suffix: &str) {
        let suffix = suffix.to_owned();
        self.intercept(move |asked| {
            asked.path.ends_with(&suffix).then(|| Answer::new(503, json!({"error": "injected"})))
        });
    }

    pub fn recover(&self) {
        self.state.lock().interceptor = None;
    }

    /// All but the intercepted.
    pub fn exchanges(&self) -> Vec<(Asked, Answer)> {
        self.state.lock().exchanges.clone()
    }

    /// The writes so far, such as `PUT /nodes/id-1 200`.
    pub fn writes(&self) -> Vec<String> {
        let writes =
            self.exchanges().into_iter().filter(|(asked, _)| asked.method != "GET" && !asked.path.contains("/auth/"));
        writes.map(|(asked, answer)| format!("{} {} {}", asked.method, &asked.path[3..], answer.status)).collect()
    }
}

type Outcome = Result<Answer, (u16, &'static str)>;

fn ensure(condition: bool, status: u16, error: &'static str) -> Result<(), (u16, &'static str)> {
    if condition { Ok(()) } else { Err((status, error)) }
}

impl State {
    fn next(&mut self, prefix: &str) -> String {
        self.counter += 1;
        format!("{prefix}-{}", self.counter)
    }

    fn add(&mut self, collection: &str, mut item: Value) -> String {
        let id = self.next("id");
        let path = format!("{collection}/{id}");
        (item["id"], item["version"]) = (id.into(), self.next("v").into());
        self.items.insert(path.clone(), item);
        path
    }

    fn list(&self, collection: &str) -> Vec<Value> {
        let members = self.items.iter().filter(|(path, _)| path.rsplit_once('/').unwrap().0 == collection);
        members.map(|(_, item)| item.clone()).collect()
    }

    fn change(&mut self, path: &str, patch: &Value) -> &mut Value {
        let version = self.next("v");
        let item = self.items.get_mut(path).unwrap();
        json_patch::merge(item, patch);
        item["version"] = version.into();
        item
    }

    fn answer(&mut self, asked: &Asked) -> Outcome {
        let path = asked.path.strip_prefix("/v2").ok_or((404, "no such path"))?;
        if path == "/auth/login" {
            ensure(asked.body == json!({"username": "admin", "password": PASSWORD}), 401, "wrong credentials")?;
        } else {
            ensure(self.tokens.iter().any(|token| token == asked.header("authorization")), 401, "no session")?;
        }
        let parts: Vec<_> = path[1..].split('/').collect();
        match (&*asked.method, &parts[..]) {
            ("POST", ["auth", "login" | "refresh"]) => {
                let token = self.next("Bearer stand-in-token");
                self.tokens.push(token.clone());
                Ok(Answer::new(200, json!({"username": "admin"})).with("authorization", token))
            }
            ("GET", ["nodes" | "namespaces" | "pools"] | ["namespaces", _, "volumes"]) => {
                Ok(Answer::new(200, json!(self.list(path))))
            }
            ("GET", _) => self.items.get(path).map(|item| Answer::new(200, item)).ok_or((404, "not found")),
            ("POST", ["pools"]) => {
                ensure(self.list(path).iter().all(|pool| pool["name"] != asked.body["name"]), 409, "exists")?;
                let path = self.add(path, asked.body.clone());
                Ok(Answer::new(201, &self.items[&path]))
            }
            ("DELETE", [_, _]) => self.delete(path, asked.query.strip_prefix("version=").ok_or((400, "no version"))?),
            ("PUT", ["namespaces", _, "volumes", _, setting @ ..] | ["nodes" | "pools", _, setting @ ..]) => {
                self.put(&format!("/{}", parts[..parts.len() - setting.len()].join("/")), setting, &asked.body)
            }
            _ => Err((404, "no such path")),
        }
    }

    fn current(&self, path: &str, version: &Value) -> Result<Value, (u16, &'static str)> {
        let item = self.items.get(path).ok_or((404, "not found"))?;
        ensure(item["version"] == *version, 412, "stale version").map(|()| item.clone())
    }

    fn delete(&mut self, path: &str, version: &str) -> Outcome {
        ensure(self.current(path, &version.into())?["health"] != "online", 409, "the node is in use")?;
        ensure(self.list(&format!("{path}/volumes")).is_empty(), 409, "the namespace holds volumes")?;
        self.items.remove(path);
        Ok(Answer::new(200, ""))
    }

    fn put(&mut self, path: &str, setting: &[&str], body: &Value) -> Outcome {
        let item = self.current(path, &body["version"])?;
        let (status, label, value) = match setting {
            [] => return self.replace(path, &item, body),
            ["compute-only"] => (200, "computeonly", &body["computeOnly"]),
            ["replicas"] => (202, "replicas", &body["replicas"]),
            ["failure-mode"] => (200, "failure-mode", body.get("mode").unwrap_or(&body["failureThreshold"])),
            ["nfs", "mount-endpoint"] => (200, "nfs/mount-endpoint", &body["mountEndpoint"]),
            _ => return Err((404, "no such path")),
        };
        ensure(!value.is_null(), 400, "no value")?;
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let item = self.change(path, &json!({"labels": {format!("storageos.com/{label}"): value}}));
        let is_silent = matches!(setting, ["replicas"] | ["nfs", _]);
        Ok(Answer::new(status, if is_silent { json!({}) } else { item.clone() }))
    }

    /// Whatever the body leaves out is erased.
    fn replace(&mut self, path: &str, item: &Value, body: &Value) -> Outcome {
        let entries = |map: &Value| map.as_object().cloned().unwrap_or_default().into_iter();
        let reserved =
            |labels| entries(labels).filter(|(key, _)| RESERVED.iter().any(|prefix| key.starts_with(prefix)));
        ensure(reserved(&item["labels"]).eq(reserved(&body["labels"])), 400, "reserved labels differ")?;
        let is_kept = |(node, drives): (String, Value)| {
            let wanted = body["nodeToDriveMapping"][node].as_array();
            wanted.is_some_and(|wanted| drives.as_array().unwrap().iter().all(|drive| wanted.contains(drive)))
        };
        ensure(entries(&item["nodeToDriveMapping"]).all(is_kept), 400, "drives cannot be removed")?;
        let item = self.change(path, &json!({}));
        for key in ["labels", "description", "nodeToDriveMapping"] {
            item.get_mut(key).into_iter().for_each(|field| *field = body[key].clone());
        }
        Ok(Answer::new(200, item))
    }
}
