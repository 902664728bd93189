//! Which files, or which service account, say where the apiserver is.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::bail;

use super::document;
use crate::k8s::SERVICE_ACCOUNT;

/// Where a kubeconfig is read from, and read again when a file changes.
#[derive(Clone, Debug)]
pub enum Source {
    Kubeconfig { files: Vec<PathBuf>, context: Option<String> },
    InCluster { service_account: PathBuf },
}

impl Source {
    /// The flag, else the files of `KUBECONFIG` that exist, else `~/.kube/config`, else the pod's own.
    pub fn find(flag: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let wanted: Vec<PathBuf> = match flag.map(|flag| flag.as_os_str().to_owned()).or(listed) {
            Some(one) if Path::new(&one).exists() => vec![one.into()],
            Some(list) => env::split_paths(&list).collect(),
            None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let files: Vec<_> =
            wanted.iter().filter(|file| file.exists()).flat_map(std::path::absolute).collect();
        let may_be_in_pod =
            flag.is_none() && context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let says_nothing = |file: &PathBuf| {
            document::read(file).is_ok_and(|it| it.clusters.is_empty() && it.current_context.is_empty())
        };
        if may_be_in_pod && files.iter().all(says_nothing) {
            return Ok(Self::InCluster { service_account: SERVICE_ACCOUNT.into() });
        }
        if !files.is_empty() {
            return Ok(Self::Kubeconfig { files, context: context.map(Into::into) });
        }
        let names: Vec<_> = wanted.iter().map(|file| file.display().to_string()).collect();
        bail!("no kubeconfig at {}; set KUBECONFIG or pass --kubeconfig", names.join(" or "))
    }

    /// The same files, fixed on one context.
    pub fn for_context(&self, name: &str) -> Self {
        match self {
            Self::Kubeconfig { files, .. } => {
                Self::Kubeconfig { files: files.clone(), context: Some(name.into()) }
            }
            Self::InCluster { .. } => self.clone(),
        }
    }
}
