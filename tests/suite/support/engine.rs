//! The `kuberule` program, run as its users run it.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Command, ExitStatus},
};

use super::{Namespace, Process, Scratch, Write, eventually};

/// The program under test, cut off from any cluster that the developer's environment names.
pub fn kuberule() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kuberule"));
    command.env("KUBECONFIG", "/nonexistent").env("NO_COLOR", "1");
    for name in ["KUBERNETES_SERVICE_HOST", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
        command.env_remove(name);
    }
    command
}

/// `kuberule run` on a directory of rules. A failing test prints its log.
///
/// Set the public fields between [`Engine::new`] and [`Engine::start`] to depart from the defaults.
pub struct Engine<'a> {
    /// Defaults to the namespace's name.
    pub instance: String,
    /// The name under which the audit log records `kubeconfig`'s requests. Unique by default.
    pub user: String,
    pub kubeconfig: PathBuf,
    /// Defaults to [`Engine::dir`].
    pub paths: Vec<PathBuf>,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    home: &'a Namespace<'a>,
    process: Option<Process>,
    scratch: Scratch,
}

impl<'a> Engine<'a> {
    /// Starts an engine that lives in `home`, with one rule file. `$NS` in it stands for that namespace.
    pub fn run(home: &'a Namespace<'a>, rules: &str) -> Self {
        let mut engine = Self::new(home);
        engine.set_rules(rules);
        engine.start();
        engine
    }

    /// An engine with no rules, not yet started.
    pub fn new(home: &'a Namespace<'a>) -> Self {
        let scratch = Scratch::new();
        let rules = scratch.path().join("rules");
        fs::create_dir(&rules).unwrap();
        let user = super::unique(&home.name);
        let kubeconfig = home.plane.kubeconfig_as(&user);
        let instance = home.name.clone();
        Self { instance, user, kubeconfig, paths: vec![rules], args: vec![], env: vec![], home, process: None, scratch }
    }

    pub fn with_args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|arg| self.home.expand(arg)));
        self
    }

    /// The rule directory.
    pub fn dir(&self) -> PathBuf {
        self.scratch.path().join("rules")
    }

    pub fn set_rules(&self, rules: &str) {
        self.write("rules.yaml", rules);
    }

    /// Replaces a file of the rule directory in one step.
    pub fn write(&self, name: &str, text: &str) {
        let (draft, path) = (self.scratch.path().join("draft"), self.dir().join(name));
        fs::write(&draft, self.home.expand(text)).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// Starts the process with empty output, killing any earlier one. It does not wait for readiness.
    pub fn start(&mut self) {
        self.kill();
        let output = |name| File::create(self.scratch.path().join(name)).unwrap();
        let mut command = kuberule();
        command.arg("run").args(&self.paths).arg("--kubeconfig").arg(&self.kubeconfig);
        command.args(["--instance", &self.instance, "--namespace", &self.home.name]).args(&self.args);
        command.envs(self.env.clone()).stdout(output("stdout")).stderr(output("stderr"));
        self.process = Some(Process::spawn(&mut command));
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        assert_eq!(self.process().exit_status(), None, "the engine ended by itself");
        self.process().terminate();
        self.wait_for_exit()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the engine exits", || self.process().exit_status())
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the engine was started")
    }

    pub fn stdout(&self) -> String {
        self.output("stdout")
    }

    /// Standard error since the last start.
    pub fn log(&self) -> String {
        self.output("stderr")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        let text = self.home.expand(text);
        eventually(&format!("the log says {text:?}"), || self.log().contains(&text));
    }

    /// Every mutating request that this engine has sent, across restarts.
    pub fn writes(&self) -> Vec<Write> {
        self.home.plane.writes(&self.user)
    }

    fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- log of {} ----\n{}", self.user, self.log());
        }
    }
}
