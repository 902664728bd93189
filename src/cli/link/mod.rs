//! The program under the name of a client, such as `kubectl`: it runs the real one, as `kubepawl run` would.

pub mod clients;
mod pipes;
pub mod real;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use clap::{Args as _, FromArgMatches};

use self::clients::{Invocation, Need};
use self::real::Real;
use super::signals::Ending;
use super::{huge_pages, links_dir, output, plugin, run};
use crate::app::background;
use crate::cluster::upstream::background::Background;
use crate::cluster::upstream::kubeconfig::{Kubeconfig, Source};

/// The client's name, if a link started this process.
pub fn called_as() -> Option<String> {
    let path = PathBuf::from(env::args_os().next()?);
    let name = path.file_name()?.to_str().filter(|name| !plugin::is_own_name(name))?;
    let mut dirs = path.parent().map(PathBuf::from).into_iter().chain(links_dir::search_path());
    let is_link = clients::USUAL.contains(&name)
        || dirs.any(|dir| links_dir::holds_links(&dir) && dir.join(name).exists());
    is_link.then(|| name.into())
}

pub async fn run(name: &str) -> anyhow::Result<Ending> {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let Some(real) = Real::find(name, &args)? else {
        output::note(&format!("{name} is not installed: PATH has only the link to kubepawl"));
        return Ok(Ending::Code(127));
    };
    let invocation = Invocation::read(name, &args, |name| env::var(name).ok());
    match invocation.need {
        Need::Nothing => return Ok(run_directly(&real, &args)),
        Need::OwnWay(setting) => {
            note_way_around(name, setting, invocation.kubeconfig.as_deref());
            return Ok(run_directly(&real, &args));
        }
        Need::Reads | Need::Writes => {}
    }
    let (flag, expects_writes) = (invocation.kubeconfig.as_deref(), invocation.need == Need::Writes);
    let copies = pipes::is_any_named(flag).then(|| pipes::copy(flag)).transpose()?;
    let file = copies.as_ref().map(|copies| &*copies.list).or(flag);
    // A kubeconfig that cannot be read is an error, since the client might make more of it than we do.
    let kubeconfig = Source::find(file, None).ok().map(|source| Kubeconfig::read(&source)).transpose()?;
    // With no cluster, the client says what is missing. Behind a proxy already, as a plugin's kubectl is, it needs none.
    let Some(kubeconfig) = kubeconfig.filter(|it| copies.is_some() || it.has_cluster_without_proxy()) else {
        return Ok(run_directly(&real, &args));
    };
    if let Some(place) = background::place() {
        Background::use_in(place, expects_writes);
    }
    let mut words: Vec<OsString> = vec!["run".into()];
    words.extend(file.into_iter().flat_map(|file| ["--kubeconfig".into(), file.into()]));
    words.extend(["--".into(), real.path.clone().into()]);
    words.extend(invocation.args.iter().cloned());
    // Through clap, so that `KUBEPAWL_POLICY` and its kin mean what they mean to `run`.
    let mut run = run::Args::from_arg_matches(
        &run::Args::augment_args(clap::Command::new("run")).try_get_matches_from(words)?,
    )?;
    // Even the current one is named, so that a switch in another terminal draws no warning when the command ends.
    let context = invocation.context.or_else(|| kubeconfig.chosen_context().map(Into::into));
    let context = context.filter(|name| kubeconfig.target(name).is_ok());
    run.link = Some(run::Link { context, expects_writes, variable: real.trail(&invocation.args) });
    run::run(run).await
}

fn note_way_around(name: &str, setting: &str, file: Option<&Path>) {
    let is_behind_a_proxy = || {
        let read = || Source::find(None, None).and_then(|source| Kubeconfig::read(&source));
        // A pipe is left for the client to read.
        file.is_none()
            && !pipes::is_any_named(None)
            && read().is_ok_and(|it| it.clusters().next().is_some() && !it.has_cluster_without_proxy())
    };
    // Under `run --credentials client`, a token of one's own still goes through that proxy.
    if clients::names_a_server(setting) || !is_behind_a_proxy() {
        output::note(&format!(
            "with {setting}, {name} goes around the proxy: no guard applies, and nothing can be undone"
        ));
    }
}

/// Becomes the real program. It returns only if that cannot be started.
fn run_directly(real: &Real, args: &[OsString]) -> Ending {
    let mut command = std::process::Command::new(&real.path);
    let error = huge_pages::allowed_in(|| command.args(args).envs([real.trail(args)]).exec());
    run::cannot_start(real.path.as_os_str(), &error)
}
