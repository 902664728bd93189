//! `kubepawl inject`.

use std::path::PathBuf;

use anyhow::Context;

use super::{flags, output};
use crate::manifest::{self, Options, Resources};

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

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    if matches!(name, "KUBEPAWL_LISTEN" | "KUBEPAWL_POLICY" | "KUBEPAWL_STATE_DIR") {
        return Err("inject sets this one; see --port and --policy-configmap");
    }
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err("a name is letters, digits and _");
    }
    Ok((name.into(), value.into()))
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
