//! The flags that several commands share.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};

use crate::admin::endpoint::Endpoint;
use crate::app::served::{Reach, ServedContexts};
use crate::app::{Lifetime, Settings, Sidecar};
use crate::cluster::upstream::kubeconfig::Source;
use crate::cluster::upstream::{Credentials, kuberc};
use crate::policy::Defaults;
use crate::policy::rules::decision::Mode;
use crate::proxy::pins::DEFAULT_CAPACITY;
use crate::telemetry::logs::{self, Format, Level};
use crate::text::keyword::Keyword;

pub fn choice<T: Keyword + Send + Sync>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::ALL.iter().map(|value| value.as_str()))
        .try_map(|text| T::parse(&text).ok_or("unknown"))
}

/// A file, or stdin for `-`.
pub fn open(file: &Path) -> anyhow::Result<Box<dyn Read>> {
    if file == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?))
}

pub fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(file)?.read_to_end(&mut bytes).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(bytes)
}

/// Where `init` writes the policy that `run` and `serve` use by default.
pub fn users_policy() -> Option<PathBuf> {
    let xdg = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(xdg.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("kubepawl/policy.yaml"))
}

/// The user's policy file, if it exists. A dangling link counts, so that a policy that has gone missing is an error.
pub fn users_policy_if_any() -> Option<PathBuf> {
    users_policy().filter(|file| file.symlink_metadata().is_ok())
}

// The flags that choose a cluster.
#[derive(clap::Args)]
pub struct Cluster {
    /// The cluster's kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, env = "KUBEPAWL_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context to use [default: the current one]
    #[arg(long, global = true, env = "KUBEPAWL_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
    /// The kuberc file that says which credential plugins may run [default: $KUBERC, else ~/.kube/kuberc]
    #[arg(long, global = true, env = "KUBEPAWL_KUBERC", value_name = "FILE")]
    kuberc: Option<PathBuf>,
}

impl Cluster {
    pub fn source(&self) -> anyhow::Result<Source> {
        if let Some(file) = &self.kuberc {
            kuberc::set_flag(file);
        }
        Source::find(self.kubeconfig.as_deref(), self.context.as_deref())
    }
}

// The flags of a proxy that starts from a kubeconfig.
#[derive(clap::Args)]
pub struct Proxy {
    #[command(flatten)]
    cluster: Cluster,
    /// proxy: callers present a generated token, and get your credentials. client: their own pass through
    #[arg(long, env = "KUBEPAWL_CREDENTIALS", default_value = "proxy", ignore_case = true, value_enum)]
    credentials: Credentials,
    #[command(flatten)]
    pub serving: Serving,
    /// Made the current context, as by `--context`, while the others are still served.
    #[arg(skip)]
    pub first_context: Option<String>,
}

impl Proxy {
    pub fn names_a_context(&self) -> bool {
        self.cluster.context.is_some()
    }

    /// Takes the `--kuberc` of the command that will run behind the proxy, unless the proxy has its own.
    pub fn take_kuberc_from(&mut self, command: &[OsString]) {
        self.cluster.kuberc = self.cluster.kuberc.take().or_else(|| kuberc::flag_in(command));
    }

    pub fn served(&self, reach: Reach) -> anyhow::Result<ServedContexts> {
        let mut source = self.cluster.source()?;
        if let Some(name) = self.first_context.as_ref().filter(|_| reach == Reach::All) {
            source = source.for_context(name);
        }
        ServedContexts::new(&source, self.credentials, reach)
    }
}

// The flag of whatever seals or opens the history.
#[derive(clap::Args)]
pub struct HistoryKey {
    /// The age key that seals the history [default: one in the OS keyring, or in --state-dir]
    #[arg(long = "history-key", env = "KUBEPAWL_HISTORY_KEY", value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

// The flags of every proxy.
#[derive(clap::Args)]
pub struct Serving {
    /// Where to listen, always with TLS [default: a port on 127.0.0.1]
    #[arg(long, env = "KUBEPAWL_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// The directory for ca.crt, kubeconfig, admin.sock and what survives a restart
    #[arg(long, env = "KUBEPAWL_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    #[command(flatten)]
    history_key: HistoryKey,
    /// A policy in YAML or JSON, reloaded when it changes [default: the built-in one, or outside a sidecar the one that `init` writes]
    #[arg(long, env = "KUBEPAWL_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The built-in policy, which a file changes. sidecar has no undo and no guards [default: personal with the proxy's own credentials, else sidecar]
    #[arg(long, env = "KUBEPAWL_DEFAULTS", ignore_case = true, value_parser = choice::<Defaults>())]
    defaults: Option<Defaults>,
    /// Put every rule that is not disabled in this mode
    #[arg(long, env = "KUBEPAWL_MODE", ignore_case = true, value_parser = choice::<Mode>())]
    mode: Option<Mode>,
    /// Refuse every change and every exec. No policy, mode or grant lifts this
    #[arg(long, env = "KUBEPAWL_READ_ONLY", value_parser = BoolishValueParser::new())]
    read_only: bool,
    /// Show the keys of Secrets and not their values, and refuse token requests [default: under --read-only]
    #[arg(long, env = "KUBEPAWL_HIDE_SECRETS", value_parser = BoolishValueParser::new())]
    hide_secrets: bool,
    /// Show the values of Secrets even under --read-only
    #[arg(long, env = "KUBEPAWL_SHOW_SECRETS", value_parser = BoolishValueParser::new(), conflicts_with = "hide_secrets")]
    show_secrets: bool,
    /// Let nothing that is pointed at this proxy change its policy, reset a budget or allow anything
    #[arg(long, env = "KUBEPAWL_LOCKED", value_parser = BoolishValueParser::new())]
    locked: bool,
    /// Where the admin API listens [default: admin.sock in the state directory]
    #[arg(long, env = "KUBEPAWL_ADMIN", value_name = "unix:PATH|HOST:PORT")]
    pub admin: Option<Endpoint>,
    /// The bearer token for the admin API; TCP needs one
    #[arg(long, env = "KUBEPAWL_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// The admin API's certificate; it needs one beyond loopback
    #[arg(long, env = "KUBEPAWL_ADMIN_TLS_CERT_FILE", value_name = "FILE", requires = "admin_tls_key_file")]
    admin_tls_cert_file: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "KUBEPAWL_ADMIN_TLS_KEY_FILE", value_name = "FILE", requires = "admin_tls_cert_file")]
    admin_tls_key_file: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "KUBEPAWL_METRICS_LISTEN", value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
    /// The most UIDs to remember, at about 100 bytes each
    #[arg(long, env = "KUBEPAWL_MAX_REMEMBERED", value_name = "COUNT", default_value_t = DEFAULT_CAPACITY)]
    max_remembered: usize,
    /// The form of the log on stderr
    #[arg(long, env = "KUBEPAWL_LOG_FORMAT", default_value = "text", ignore_case = true, value_parser = choice::<Format>())]
    log_format: Format,
    /// How much to log; decisions are at info [default: info, and warn for run]
    #[arg(long, env = "KUBEPAWL_LOG_LEVEL", ignore_case = true, value_parser = choice::<Level>())]
    log_level: Option<Level>,
    #[arg(skip)]
    pub sidecar: Sidecar,
}

impl Serving {
    pub fn is_strict(&self) -> bool {
        self.read_only || self.locked
    }

    /// The proxy's settings. This starts the log too.
    pub fn into_settings(self, lifetime: Lifetime, state_dir: &Path) -> Settings {
        logs::start(
            self.log_format,
            self.log_level.unwrap_or(if lifetime == Lifetime::Command { Level::Warn } else { Level::Info }),
        );
        let admin = crate::admin::server::Settings {
            endpoint: self.admin.unwrap_or_else(|| Endpoint::default_in(state_dir)),
            token_file: self.admin_token_file,
            tls: self.admin_tls_cert_file.zip(self.admin_tls_key_file),
        };
        Settings {
            lifetime,
            listen: self.listen,
            store_dir: self.state_dir,
            history_key: self.history_key.key_file,
            policy: self.policy.or_else(|| users_policy_if_any().filter(|_| lifetime != Lifetime::Pod)),
            defaults: self.defaults,
            mode: self.mode,
            is_read_only: self.read_only,
            hides_secrets: self.hide_secrets || self.read_only && !self.show_secrets,
            is_locked: self.locked,
            admin,
            metrics_listen: self.metrics_listen,
            max_remembered: self.max_remembered,
            sidecar: self.sidecar,
        }
    }
}
