//! What a client's command line says about its need for a cluster. Whatever is not understood goes behind the proxy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The clients that get a link if they are installed. Each obeys `KUBECONFIG`.
pub const USUAL: [&str; 8] = ["flux", "helm", "helmfile", "k9s", "kapp", "kubectl", "stern", "velero"];

/// What a command needs.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// It changes no cluster, and must see the real kubeconfig or needs none.
    Nothing,
    /// This flag or variable names a server or credentials, which the proxy's own would clash with.
    OwnWay(&'static str),
    /// It may write all the same. It then waits for a login and a connection, as it would directly.
    Reads,
    Writes,
}

/// One command line.
pub struct Invocation {
    pub need: Need,
    pub kubeconfig: Option<PathBuf>,
    /// The context that it probably uses. This only chooses what is dialled ahead.
    pub context: Option<String>,
    /// The arguments, less `--kubeconfig`.
    pub args: Vec<OsString>,
}

/// What is known of one client. Each list is of words between spaces.
struct Client {
    /// Subcommands that run without a proxy.
    offline: &'static str,
    writing: &'static str,
    own_way_flags: &'static str,
    own_way_variables: &'static str,
    context_flag: &'static str,
}

const KUBECTL: Client = Client {
    // `cluster-info` prints the server's URL, and the plugins `ctx` and `ns` edit the kubeconfig.
    offline: "cluster-info completion config ctx help krew kuberc kustomize ns oidc-login options pawl plugin",
    writing: "annotate apply attach autoscale cordon cp create debug delete drain edit exec expose label patch \
              port-forward replace run scale set taint uncordon",
    own_way_flags: "--server -s --token --user --cluster --username --password --client-certificate --client-key \
                    --certificate-authority --insecure-skip-tls-verify --tls-server-name",
    own_way_variables: "",
    context_flag: "--context",
};

const HELM: Client = Client {
    offline: "completion create dep dependencies dependency env fetch help inspect lint package plugin pull push \
              registry repo search show template verify version",
    writing: "del delete install rollback test un uninstall upgrade",
    own_way_flags: "--kube-apiserver --kube-token --kube-ca-file --kube-insecure-skip-tls-verify --kube-tls-server-name",
    own_way_variables: "HELM_KUBEAPISERVER HELM_KUBETOKEN HELM_KUBECAFILE HELM_KUBEINSECURE_SKIP_TLS_VERIFY \
                        HELM_KUBETLS_SERVER_NAME",
    context_flag: "--kube-context",
};

const KAPP: Client = Client {
    own_way_flags: "--kubeconfig-yaml",
    own_way_variables: "KAPP_KUBECONFIG KAPP_KUBECONFIG_YAML",
    context_flag: "--kubeconfig-context",
    ..OTHER
};

const OTHER: Client = Client {
    offline: "completion help",
    writing: "",
    own_way_flags: "--server --token --user --cluster --client-certificate --client-key --certificate-authority \
                    --insecure-skip-tls-verify --tls-server-name",
    own_way_variables: "",
    context_flag: "--context",
};

/// Flags that are often put ahead of the subcommand, and take a value.
const LEADING_FLAGS: &str = "-n --namespace --context --kube-context --kubeconfig --request-timeout --as -v";
/// Cobra's hidden subcommands. The last word after one is what is being completed.
const COMPLETING: &str = "__complete __completeNoDesc";

/// For the setting in a [`Need::OwnWay`].
pub fn names_a_server(setting: &str) -> bool {
    has("--server -s --kube-apiserver HELM_KUBEAPISERVER", setting)
        || has(KAPP.own_way_flags, setting)
        || has(KAPP.own_way_variables, setting)
}

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word) && !word.is_empty()
}

impl Invocation {
    pub fn read(name: &str, args: &[OsString], variable: impl Fn(&str) -> Option<String>) -> Self {
        let client = match name {
            "kubectl" => &KUBECTL,
            "helm" => &HELM,
            "kapp" => &KAPP,
            _ => &OTHER,
        };
        let is_completing = args.first().is_some_and(|word| has(COMPLETING, &word.to_string_lossy()));
        // What follows `--` is another program's.
        let end =
            args.iter().position(|word| word == "--").unwrap_or(args.len() - usize::from(is_completing));
        let (kubeconfig, mut kept) = take_flag("--kubeconfig", &args[..end]);
        let context = take_flag(client.context_flag, &kept).0.and_then(|name| name.into_string().ok());
        let words: Vec<_> =
            kept.iter().skip(is_completing.into()).map(|word| word.to_string_lossy()).collect();
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let is_set = |name: &&str| variable(name).is_some_and(|value| !matches!(&*value, "" | "false"));
        let own_way = client
            .own_way_flag(&words)
            .or_else(|| client.own_way_variables.split_terminator(' ').find(is_set));
        let need = if is_offline(name, client, &words, is_completing) {
            Need::Nothing
        } else if let Some(setting) = own_way {
            Need::OwnWay(setting)
        } else if !is_completing && (name == "k9s" || client.is_writing(&words)) {
            // k9s logs in at its start, since no plugin can prompt once it has the screen.
            Need::Writes
        } else {
            Need::Reads
        };
        kept.extend_from_slice(&args[end..]);
        let context = context.or_else(|| variable("HELM_KUBECONTEXT").filter(|_| name == "helm"));
        Self {
            need,
            kubeconfig: kubeconfig.filter(|file| !file.is_empty()).map(Into::into),
            context,
            args: kept,
        }
    }
}

impl Client {
    fn own_way_flag(&self, words: &[&str]) -> Option<&'static str> {
        // To these, `--user` is the subject of a binding.
        let binds = |pair: &[&str]| {
            matches!(pair, ["create", "rolebinding" | "clusterrolebinding"] | ["set", "subject"])
        };
        let is_given = |flag: &&str| {
            let is_it = |word: &&str| {
                word.split('=').next() == Some(flag) || *flag == "-s" && word.starts_with("-shttp")
            };
            words.iter().any(is_it) && !(*flag == "--user" && words.windows(2).any(binds))
        };
        self.own_way_flags.split(' ').find(is_given)
    }

    /// Not if it reads stdin, where a plugin that prompts too early would take its input.
    fn is_writing(&self, words: &[&str]) -> bool {
        let is_doubtful = |word: &&str| {
            matches!(*word, "-" | "-f-" | "--local" | "--dry-run" | "--dry-run=client")
                || word.ends_with("=-")
        };
        subcommand(words).is_some_and(|verb| has(self.writing, verb)) && !words.iter().any(is_doubtful)
    }
}

fn is_offline(name: &str, client: &Client, words: &[&str], is_completing: bool) -> bool {
    let is_known = matches!(name, "kubectl" | "helm");
    let has_flag = |start: &str| words.iter().any(|word| word.starts_with(start));
    match (name, subcommand(words)) {
        // To a plugin, `-h` may be a host.
        _ if words.contains(&"--help") || is_known && words.last() == Some(&"-h") => true,
        (_, None) => words.is_empty() && (is_known || is_completing),
        ("kubectl", Some("version")) => words.contains(&"--client") || words.contains(&"--client=true"),
        // A plugin that logs in writes the kubeconfig. After kubectl's own verbs, that word could be a resource type.
        ("kubectl", Some(verb))
            if matches!(words, ["login" | "logout", ..] | [_, "login" | "logout", ..])
                && words[0] == verb =>
        {
            !has(client.writing, verb) && verb != "rollout"
        }
        ("helm", Some("template")) => !has_flag("--validate") && !has_flag("--dry-run"),
        ("k9s", Some("info" | "version")) => true,
        (_, Some(verb)) => has(client.offline, verb),
    }
}

/// `None` also after a flag that may or may not take the next word as its value.
fn subcommand<'a>(words: &[&'a str]) -> Option<&'a str> {
    match words {
        [flag, _, rest @ ..] if has(LEADING_FLAGS, flag) => subcommand(rest),
        [flag, rest @ ..] if flag.starts_with('-') && flag.contains('=') => subcommand(rest),
        [flag, rest @ ..] if flag.len() > 2 && matches!(flag.get(..2), Some("-n" | "-v")) => subcommand(rest),
        [word, ..] if !word.starts_with('-') => Some(word),
        _ => None,
    }
}

/// The flag's last value, and the other words.
fn take_flag(flag: &str, words: &[OsString]) -> (Option<OsString>, Vec<OsString>) {
    let (mut value, mut others, mut words) = (None, Vec::new(), words.iter());
    while let Some(word) = words.next() {
        let joined = word.as_bytes().strip_prefix(flag.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
        let given =
            if word == flag { words.next().map(OsString::as_os_str) } else { joined.map(OsStr::from_bytes) };
        match given {
            Some(given) => value = Some(given.into()),
            None => others.push(word.clone()),
        }
    }
    (value, others)
}

#[cfg(test)]
mod tests {
    use super::Need::*;
    use super::*;

    fn read(line: &str) -> Invocation {
        let words = shlex::split(line).unwrap();
        let (variables, words) = words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        let variable =
            |name: &str| variables.iter().find_map(|it| it.strip_prefix(&format!("{name}="))).map(Into::into);
        Invocation::read(&words[0], &words[1..].iter().map(Into::into).collect::<Vec<_>>(), variable)
    }

    #[test]
    fn only_what_surely_changes_no_cluster_runs_without_a_proxy_and_without_a_word() {
        for (line, need) in [
            ("kubectl", Nothing),
            ("kubectl --context a config view", Nothing),
            ("kubectl config set-credentials a --token b", Nothing),
            ("kubectl -nshop -v6 config set-cluster a --server b", Nothing),
            ("kubectl version --client", Nothing),
            ("kubectl delete --help", Nothing),
            ("kubectl __complete ge", Nothing),
            ("kubectl __complete config use-context ''", Nothing),
            ("helm repo add a b --username c", Nothing),
            ("helm template a ./b", Nothing),
            ("kubectl vsphere login --server a", Nothing),
            ("kubectl delete login a", Writes),
            ("kubectl version", Reads),
            ("kubectl get config", Reads),
            ("kubectl __complete delete pod ''", Reads),
            ("kubectl --cache-dir config delete ns a", Reads),
            ("kubectl some-plugin -h host", Reads),
            ("kubectl apply -f -", Reads),
            ("kubectl create cm a --dry-run=client", Reads),
            ("helm template a ./b --validate", Reads),
            ("HELM_KUBETOKEN= HELM_KUBEINSECURE_SKIP_TLS_VERIFY=false helm list", Reads),
            ("stern -s 1h a", Reads),
            ("kubectl -n config delete cm a", Writes),
            ("kubectl exec a -- curl --help --user b", Writes),
            ("kubectl create rolebinding a --user=b", Writes),
            ("helm install a b --username c", Writes),
            ("kubectl -nconfig delete cm a", Writes),
            ("k9s", Writes),
            ("kapp delete -a b --kubeconfig-yaml c", OwnWay("--kubeconfig-yaml")),
            ("KAPP_KUBECONFIG=a kapp delete -a b", OwnWay("KAPP_KUBECONFIG")),
            ("kubectl delete ns a --token=b", OwnWay("--token")),
            ("kubectl -s https://a get ns", OwnWay("-s")),
            ("kubectl get rolebinding --user a", OwnWay("--user")),
            ("helm list --kube-apiserver a", OwnWay("--kube-apiserver")),
            ("HELM_KUBETOKEN=a helm list", OwnWay("HELM_KUBETOKEN")),
        ] {
            assert_eq!(read(line).need, need, "{line}");
        }
    }

    #[test]
    fn the_kubeconfig_flag_is_taken_out_unless_it_is_anothers_or_unfinished() {
        for (line, file, rest) in [
            ("kubectl --kubeconfig a get --kubeconfig=b ns", Some("b"), "get ns"),
            ("kubectl exec a -- b --kubeconfig c", None, "exec a -- b --kubeconfig c"),
            ("kubectl get ns --kubeconfig", None, "get ns --kubeconfig"),
            ("kubectl get ns --kubeconfig=", None, "get ns"),
            ("kubectl __complete get --kubeconfig a", None, "__complete get --kubeconfig a"),
            ("kubectl __complete --kubeconfig a get b", Some("a"), "__complete get b"),
        ] {
            let Invocation { kubeconfig, args, .. } = read(line);
            assert_eq!(
                (kubeconfig, args.join(OsStr::new(" "))),
                (file.map(Into::into), rest.into()),
                "{line}"
            );
        }
    }
}
