//! `kubepawl inject`.

use std::path::PathBuf;

use anyhow::Context;

use super::{flags, output, sidecar};
use crate::fleet::manifest::{self, Options, Resources};

const LOCAL_IMAGE: &str = concat!("localhost/kubepawl:", env!("CARGO_PKG_VERSION"));

// The arguments of `inject`.
#[derive(clap::Args)]
pub struct Args {
    /// Manifests in YAML or JSON; - reads stdin
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,
    /// The sidecar's image [default: the one that it has, else the one that `make image` builds]
    #[arg(long, env = "KUBEPAWL_IMAGE")]
    image: Option<String>,
    /// A ConfigMap in the pod's namespace, with the policy under the key policy.yaml
    #[arg(long, env = "KUBEPAWL_POLICY_CONFIGMAP", value_name = "NAME")]
    policy_configmap: Option<String>,
    /// Send only this container through the sidecar; may be repeated [default: all]
    #[arg(long, env = "KUBEPAWL_CONTAINER", value_name = "NAME", value_delimiter = ',')]
    container: Vec<String>,
    /// The sidecar's port on loopback [default: the first from 16443 that no container declares]
    #[arg(long, env = "KUBEPAWL_PORT", value_parser = clap::value_parser!(u16).range(1024..))]
    port: Option<u16>,
    /// An OTEL_* or KUBEPAWL_* variable for the sidecar; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// The sidecar's sizes, as in requests.cpu=20m,limits.memory=256Mi [default: what keeps the pod's QoS class]
    #[arg(long, env = "KUBEPAWL_RESOURCES", value_name = "SIZES")]
    resources: Option<Resources>,
    /// Add the Role and RoleBinding that shared limits and Events need
    #[arg(long, conflicts_with = "remove")]
    role: bool,
    /// Take the sidecar out
    #[arg(long)]
    remove: bool,
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    if matches!(name, "KUBEPAWL_LISTEN" | "KUBEPAWL_POLICY" | "KUBEPAWL_POLICY_FLOOR" | "KUBEPAWL_STATE_DIR")
    {
        return Err("inject sets this one; see --port and --policy-configmap".into());
    }
    if manifest::is_pod_fact(name) {
        return Err("the kubelet sets this one, and the sidecar knows its pod by it".into());
    }
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err("a name is letters, digits and _".into());
    }
    check_value(name, value).map(|()| (name.into(), value.into()))
}

/// Parses a variable's value as the sidecar will, since a sidecar that cannot start keeps its app from starting too.
fn check_value(name: &str, value: &str) -> Result<(), String> {
    let sidecar = <sidecar::Args as clap::Args>::augment_args(clap::Command::new("sidecar"));
    let Some(flag) = sidecar.get_arguments().find(|flag| flag.get_env() == Some(name.as_ref())) else {
        return Ok(());
    };
    let alone = clap::Arg::new("value").value_parser(flag.get_value_parser().clone());
    let reader = clap::Command::new("sidecar").arg(alone.ignore_case(flag.is_ignore_case_set()));
    let has_port = || value.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let is_address = flag.get_value_names().is_some_and(|names| names == ["HOST:PORT"]);
    if reader.try_get_matches_from(["sidecar", "--", value]).is_ok() && (!is_address || has_port()) {
        return Ok(());
    }
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    let advice = if choices.is_empty() {
        "see `kubepawl sidecar --help`".into()
    } else {
        format!("it takes {}", choices.join(", "))
    };
    Err(format!("the sidecar would not start with that; {advice}"))
}

impl Args {
    pub fn options(self) -> Options {
        Options {
            image: self.image,
            default_image: LOCAL_IMAGE,
            policy_configmap: self.policy_configmap,
            containers: self.container,
            port: self.port,
            env: self.env,
            resources: self.resources,
            role: self.role,
            remove: self.remove,
            policy_text: None,
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (filename, options) = (args.filename.clone(), args.options());
    let (text, notes) =
        manifest::edit(&flags::read(&filename)?, &options).with_context(|| filename.display().to_string())?;
    notes.iter().for_each(|note| output::note(note));
    output::raw(&text)
}
