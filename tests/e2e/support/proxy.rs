//! A running `kubepawl serve`.

use rustix::process::Signal;

use super::{Client, Cmd, Running, Scratch, Value, kubepawl, tool, until};

pub struct Proxy {
    pub process: Running,
    /// With the token of the kubeconfig that the proxy wrote.
    pub client: Client,
    pub files: Scratch,
    command: Box<dyn Fn() -> Cmd + Send + Sync>,
}

impl Proxy {
    pub fn start(kubeconfig: &str, policy: &str, flags: &str, env: &[(&str, &str)]) -> Self {
        Self::start_under("", kubeconfig, policy, flags, env)
    }

    /// `wrapper` is a command that runs the proxy's.
    pub fn start_under(
        wrapper: &str,
        kubeconfig: &str,
        policy: &str,
        flags: &str,
        env: &[(&str, &str)],
    ) -> Self {
        let files = Scratch::new();
        let policy = if policy.is_empty() {
            String::new()
        } else {
            format!("--policy {}", files.write("policy.yaml", policy))
        };
        let words = format!(
            "{wrapper} kubepawl serve --state-dir {} --metrics-listen 127.0.0.1:0 {policy} {flags}",
            files.path("state")
        );
        // A test of one rule sees that rule alone, unless its flags have `--defaults personal`.
        let env: Vec<_> = [("KUBEPAWL_DEFAULTS", "sidecar")]
            .iter()
            .chain(env)
            .chain(&[("KUBECONFIG", kubeconfig)])
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let command = Box::new(move || {
            env.iter().fold(tool(&words), |command, (name, value)| command.env(name, value))
        });
        let process = Self::launch(command());
        let written = files.read("state/kubeconfig");
        let field = |key: &str| {
            written
                .lines()
                .find_map(|line| line.trim().strip_prefix(key))
                .unwrap_or("")
                .trim_matches([' ', '"'])
        };
        let client = Client::new(field("server:"), &files.read("state/ca.crt")).token(field("token:"));
        Self { process, client, files, command }
    }

    fn launch(command: Cmd) -> Running {
        let mut process = command.spawn();
        until("the proxy listens", || {
            process.stdout().starts_with("export KUBECONFIG=") || process.has_ended()
        });
        assert!(!process.has_ended(), "{}", process.stderr());
        process
    }

    /// After SIGKILL, and after `meanwhile`.
    pub fn restart(&mut self, meanwhile: impl FnOnce(&Scratch)) {
        self.process.signal(Signal::KILL);
        self.process.wait();
        meanwhile(&self.files);
        self.process = Self::launch((self.command)());
        self.client = self.client.apart(true);
    }

    /// A file in its state directory.
    pub fn file(&self, name: &str) -> String {
        self.files.path(&format!("state/{name}"))
    }

    /// A program, through the proxy.
    pub fn tool(&self, words: &str) -> Cmd {
        tool(words).env("KUBECONFIG", self.file("kubeconfig"))
    }

    pub fn admin(&self, words: &str) -> Cmd {
        kubepawl(&format!("{words} --state-dir {}", self.file("")))
    }

    pub fn status(&self) -> Value {
        self.admin("status -o json").json()
    }

    pub fn grpcurl(&self, method: &str, request: &Value) -> Cmd {
        let command = tool("grpcurl -plaintext -d").arg(request.to_string());
        command
            .arg(format!("unix://{}", self.file("admin.sock")))
            .arg(format!("kubepawl.admin.v1.AdminService/{method}"))
    }

    pub fn logged(&self, text: &str) -> String {
        super::eventually(&format!("{text:?} is logged"), || {
            self.process.stderr().lines().find(|line| line.contains(text)).map(String::from)
        })
    }

    /// An address from the line that the proxy logs at start.
    pub fn address_of(&self, field: &str) -> String {
        let line = self.logged("listening");
        line.split(field)
            .nth(1)
            .unwrap()
            .trim_start_matches(['=', '"', ':'])
            .split('"')
            .next()
            .unwrap()
            .into()
    }

    pub fn probes(&self) -> Client {
        Client::new(&format!("http://{}", self.address_of("metrics")), "")
    }

    /// The sum of the samples that start so, less `kubepawl_`.
    pub fn metric(&self, start: &str) -> f64 {
        let text = self.probes().get("/metrics").text();
        let samples = text.lines().filter(|line| line.starts_with(&format!("kubepawl_{start}")));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
