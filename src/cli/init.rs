//! `kubepawl init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::flags::users_policy;
use super::{output, plugin};
use crate::cluster::upstream::kubeconfig::{Kubeconfig, Source};
use crate::k8s::discovery::NAMESPACES;
use crate::k8s::labels::Labels;
use crate::k8s::request::Resource;
use crate::policy::Defaults;
use crate::policy::rules::scope::Subject;

const HOW_TO_USE: &str = r#"
The guards hold only what goes through kubepawl. To make that the default, add to your shell's start-up file:
  eval "$(kubepawl shellenv)"
Or, for one command or one shell:
  kubepawl run"#;

// The arguments of `init`.
#[derive(clap::Args)]
pub struct Args {
    /// The kubeconfig whose contexts are listed [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, env = "KUBEPAWL_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let file = users_policy().context("cannot tell where the policy belongs; set HOME or XDG_CONFIG_HOME")?;
    write_new(&file)?;
    if let Some(other) =
        std::env::var_os("KUBEPAWL_POLICY").filter(|other| !other.is_empty() && file != *other)
    {
        output::note(&format!("warning: while KUBEPAWL_POLICY is set, {} is used instead", other.display()));
    }
    let mut lines =
        vec![format!("Wrote {}. `run` and `serve` use it from their next start.", file.display())];
    lines.push(String::new());
    lines.extend(guarded_contexts(args.kubeconfig.as_deref())?);
    lines.push("In every context, what has the label kubepawl/protect=true is guarded.".into());
    lines.extend(plugin::missing_step());
    lines.extend(HOW_TO_USE.lines().map(String::from));
    output::print_lines(&lines)
}

fn write_new(path: &Path) -> anyhow::Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir).with_context(|| format!("cannot make the directory {}", dir.display()))?;
    }
    let mut file = match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and is left as it is; to start again, move it away", path.display())
        }
        created => created.with_context(cannot)?,
    };
    // If the write fails, remove the file: half a policy might be valid, and guard nothing.
    let written = file.write_all(Defaults::Personal.commented().as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(path)).with_context(cannot)
}

/// Asks the policy itself, so that this and the proxy agree.
fn guarded_contexts(kubeconfig: Option<&Path>) -> anyhow::Result<Vec<String>> {
    let what = "Namespaces, CRDs, claims and volumes are guarded in";
    let in_general = format!("{what} all contexts but local ones, such as kind's and minikube's.");
    let names: Vec<String> = match Source::find(kubeconfig, None).and_then(|it| Kubeconfig::read(&it)) {
        Ok(kubeconfig) => kubeconfig.contexts().map(|entry| entry.name.into()).collect(),
        Err(error) => return Ok(vec![in_general, format!("Yours cannot be listed: {error:#}.")]),
    };
    if names.is_empty() {
        return Ok(vec![in_general, "The kubeconfig has no contexts yet.".into()]);
    }
    let guards = Defaults::Personal.policy().rules.protect.settings.guards;
    let target = Resource { version: "v1", resource: NAMESPACES, name: "any", ..Resource::default() };
    let no_labels = Labels::default();
    let (guarded, local): (Vec<_>, Vec<_>) = names.iter().partition(|name| {
        let caller = Subject { contexts: std::slice::from_ref(name), ..Subject::default() };
        guards.iter().any(|guard| guard.scope.contains(caller.about(target, Some(&no_labels))))
    });
    let advice = (!local.is_empty())
        .then(|| "If one of those is not local, take its pattern out of `except` in the policy.".into());
    let mut lines = Vec::new();
    if guarded.is_empty() {
        lines.push(format!("{what} none of your contexts yet."));
    }
    for (heading, names) in
        [(format!("{what}:"), guarded), ("They are not in these, which are local by name:".into(), local)]
    {
        lines.extend((!names.is_empty()).then_some(heading));
        lines.extend(names.iter().map(|name| format!("  {name}")));
    }
    lines.extend(advice);
    Ok(lines)
}
