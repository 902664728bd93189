//! The files by which a program could log in to a cluster as the user.

use std::env;
use std::path::{Path, PathBuf};

use super::mounts::{Mount, Mounts};
use crate::cluster::upstream::kubeconfig::{Kubeconfig, Source};
use crate::cluster::upstream::{find_program, is_program};
use crate::k8s::SERVICE_ACCOUNT;
use crate::k8s::kubeconfig::Exec;

/// Each lists kubeconfigs. The last three are OpenTofu's and Ansible's.
const LISTS: [&str; 4] = ["KUBECONFIG", "KUBE_CONFIG_PATH", "KUBE_CONFIG_PATHS", "K8S_AUTH_KUBECONFIG"];
/// What in `~/.kube` is no credential. The rest is often more kubeconfigs, and the caches of logins.
const KEPT_IN_KUBE: [&str; 6] = ["cache/discovery", "cache/http", "kuberc", "color.yaml", "plugins", "bin"];
/// Logins to clusters that no kubeconfig names, under the home directory or the root.
const WELL_KNOWN: [&str; 7] = [
    ".tsh",
    ".config/pinniped",
    ".minikube/ca.key",
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/super-admin.conf",
    "/etc/rancher/k3s/k3s.yaml",
    "/etc/rancher/rke2/rke2.yaml",
];
/// These hold programs and public certificates, which other tools need too.
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/nix", "/dev", "/proc", "/etc/ssl", "/etc/pki"];

/// `source` is what the proxy serves.
pub fn cover(mounts: &mut Mounts, source: &Source, generated: &Path) {
    let home = env::home_dir().unwrap_or("/".into());
    let mut files = if let Source::Kubeconfig { files, .. } = source { files.clone() } else { Vec::new() };
    let lists = LISTS.into_iter().filter_map(env::var_os);
    files.extend(lists.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()).map(|it| expand(&it)));
    files.push(home.join(".kube/config"));

    mounts.add_dir(home.join(".kube"), Mount::Hidden);
    KEPT_IN_KUBE.iter().for_each(|name| mounts.keep(&home.join(".kube").join(name)));
    for file in files.iter().flat_map(std::path::absolute) {
        mounts.add_inside(&file, Mount::Shows(generated.into()));
        if file.is_file() {
            mounts.add(&file, Mount::Shows(generated.into()));
            mounts.add(file.with_file_name("gke_gcloud_auth_plugin_cache"), Mount::Hidden);
            cover_named_in(mounts, file);
        }
    }
    WELL_KNOWN.iter().chain([&SERVICE_ACCOUNT]).for_each(|path| mounts.add(home.join(path), Mount::Hidden));
}

fn expand(path: &Path) -> PathBuf {
    let under_home = ["~", "$HOME"].iter().find_map(|start| path.strip_prefix(start).ok());
    under_home.zip(env::home_dir()).map_or(path.into(), |(rest, home)| home.join(rest))
}

/// One file at a time, so that a user whom another file overrides counts too.
fn cover_named_in(mounts: &mut Mounts, file: PathBuf) {
    let Ok(kubeconfig) = Kubeconfig::read(&Source::Kubeconfig { files: vec![file], context: None }) else {
        return;
    };
    for user in kubeconfig.users() {
        for path in [&user.fields.client_key, &user.fields.token_file].into_iter().filter(|it| !it.is_empty())
        {
            mounts.add(user.resolve(path), Mount::Hidden);
        }
        let Some(plugin) = &user.fields.exec else { continue };
        named_by(plugin).into_iter().for_each(|path| mounts.add(path, Mount::Hidden));
        // The proxy runs it, outside the sandbox.
        let has_dir = plugin.command.contains('/');
        let program =
            if has_dir { Some(user.resolve(&plugin.command)) } else { find_program(&plugin.command) };
        program.into_iter().for_each(|program| protect_program(mounts, &program));
    }
}

pub fn protect_program(mounts: &mut Mounts, program: &Path) {
    let real = program.canonicalize().ok();
    if let Some(real) = real.filter(|real| !is_of_system(real) && mounts.hidden_around(real).is_none()) {
        mounts.add(real, Mount::ReadOnly);
    }
}

fn is_of_system(path: &Path) -> bool {
    SYSTEM.iter().any(|dir| path.starts_with(dir))
}

/// The files in a plugin's arguments and variables, and the directories that they call a cache.
fn named_by(plugin: &Exec) -> Vec<PathBuf> {
    let variables = plugin.env.iter().flat_map(|variable| [&variable.name, &variable.value]);
    let whole: Vec<_> = plugin.args.iter().chain(variables).map(String::as_str).collect();
    // An argument may be `--flag=PATH`, or a line for a shell.
    let pieces =
        whole.iter().flat_map(|word| word.split(|c: char| c.is_whitespace() || "=\"'<>();|".contains(c)));
    let (pieces, mut named) = (pieces.collect::<Vec<_>>(), Vec::new());
    for words in [&whole, &pieces] {
        for (before, word) in [&""].into_iter().chain(words).zip(words) {
            let path = expand(word.as_ref());
            let is_secret = if path.is_dir() {
                before.to_lowercase().contains("cache")
            } else {
                path.is_file() && !is_program(&path) && path.extension().is_none_or(|end| end != "crt")
            };
            named.extend((is_secret && word.contains('/') && !is_of_system(&path)).then_some(path));
        }
    }
    named
}
