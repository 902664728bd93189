//! A command line as the history shows it. What may be a secret is masked, and so is whatever is not understood.

use std::ffi::OsString;
use std::path::Path;

use crate::text::escape::shell_word;

const MASK: &str = "***";
const MAX_CHARS: usize = 400;

/// The programs whose flags are known.
const KNOWN: [&str; 5] = ["kubectl", "helm", "oc", "k9s", "kubepawl"];
/// Their own commands that write. Any other word may name a plugin, whose arguments can mean anything.
const COMMANDS: &str = "annotate apply auth autoscale cordon create debug del delete drain edit expose install label patch \
    replace rollback rollout run scale set taint test un uncordon undo uninstall upgrade";
/// The flags whose value says where or how, and is shown.
const SHOWN: &str = "f filename k kustomize n namespace context kube-context kubeconfig l selector field-selector o output \
    c container replicas current-replicas to-revision image port target-port name type field-manager version values \
    timeout grace-period cascade from-file from-env-file patch-file set-file as subresource min max resource verb \
    role clusterrole serviceaccount user group wait force overwrite prune server-side dry-run validate state-dir";
/// The flags that take no value, so the word after one is not its own.
const SWITCHES: &str = "A R i t w y all all-namespaces atomic cleanup-on-fail create-namespace debug force force-conflicts \
    ignore-not-found ignore-daemonsets delete-emptydir-data install keep-history no-hooks now overwrite prune recursive \
    reset-values reuse-values rollback-on-failure save-config server-side session take-ownership wait yes";
/// The flags whose value is `KEY=VALUE`, of which the key is shown.
const PAIRS: &str = "from-literal set set-string set-json set-literal e env";

pub fn masked(words: &[OsString]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let Some((path, arguments)) = words.split_first() else { return String::new() };
    // A program may have rewritten its command line as one word.
    let path = path.split(' ').next().unwrap_or_default();
    let program = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    let shown = if KNOWN.contains(&&*program) { of_known(arguments) } else { of_unknown(arguments) };
    let line = [vec![shell_word(&program)], shown].concat().join(" ");
    match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

/// Only the name of a script is shown.
fn of_unknown(arguments: &[&str]) -> Vec<String> {
    let is_script =
        |word: &&&str| [".py", ".js", ".rb", ".sh", ".ts", ".jar"].iter().any(|end| word.ends_with(end));
    let script = arguments.first().filter(is_script).filter(|word| !word.contains(['=', ' ']));
    let has_more = arguments.len() > usize::from(script.is_some());
    script.map(|word| plain(word)).into_iter().chain(has_more.then(|| MASK.into())).collect()
}

fn of_known(arguments: &[&str]) -> Vec<String> {
    let shows_pairs = arguments.windows(2).any(|pair| pair == ["set", "image"]);
    let (mut shown, mut rest) = (Vec::new(), arguments.iter().copied().peekable());
    let mut command = None;
    while let Some(word) = rest.next() {
        if word == "--" {
            shown.push(format!("-- {MASK}"));
            break;
        }
        let Some((flag, attached)) = split_flag(word) else {
            if command.is_none() && !has(COMMANDS, word) {
                shown.extend(shown.is_empty().then(|| plain(word)));
                shown.push(MASK.into());
                break;
            }
            // What follows the pod's name is its command, with or without `--`.
            let is_the_pods = command == Some("run") && shown.last().is_some_and(|last| last != "run");
            command.get_or_insert(word);
            shown.push(match word {
                _ if is_the_pods => MASK.into(),
                _ if word.contains('=') && !shows_pairs => pair(word),
                _ => plain(word),
            });
            continue;
        };
        let name = flag.strip_prefix("--").or(flag.get(flag.len() - 1..)).unwrap_or_default();
        let value = |value: &str| match name {
            _ if has(SHOWN, name) => plain(value),
            _ if has(PAIRS, name) => pair(value),
            _ => MASK.into(),
        };
        // An unknown flag may be a switch, but a secret may start with a dash too.
        let is_secret = name.ends_with("password") || name.ends_with("token");
        let is_its_own = |next: &&str| is_secret || !has(SWITCHES, name) && !is_known_flag(next);
        shown.push(match attached.or_else(|| rest.next_if(is_its_own)) {
            Some(text) if attached.is_some() => format!("{}={}", shell_word(flag), value(text)),
            Some(text) => format!("{} {}", shell_word(flag), value(text)),
            None => shell_word(flag),
        });
    }
    shown
}

/// `--name=value`, `-nvalue` and `-n=value` have their value attached. In `-Rp`, a switch leads the flag.
fn split_flag(word: &str) -> Option<(&str, Option<&str>)> {
    if word.starts_with("--") {
        return Some(word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value))));
    }
    let letters = word.strip_prefix('-')?;
    let rest = letters.trim_start_matches(|letter: char| has(SWITCHES, &letter.to_string()));
    let rest = rest.strip_prefix(|letter: char| letter.is_ascii_alphabetic()).unwrap_or(rest);
    let (flag, value) = word.split_at_checked((word.len() - rest.len()).max(2))?;
    Some((flag, (!value.is_empty()).then(|| value.trim_start_matches('='))))
}

/// Any long flag counts, since the word after it would otherwise be taken for no flag's value.
fn is_known_flag(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || c == '-' || c == '_');
    split_flag(word).is_some_and(|(flag, attached)| match flag.strip_prefix("--") {
        Some(name) => is_name(name),
        None => attached.is_none(),
    })
}

fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|own| own == name)
}

fn pair(word: &str) -> String {
    let key = word.split_once('=').map(|(key, _)| key).filter(|key| !key.contains([':', '{', '?']));
    key.map_or(MASK.into(), |key| format!("{}={MASK}", shell_word(key)))
}

fn plain(word: &str) -> String {
    if may_have_login(word) || word.contains(['{', '\n']) { MASK.into() } else { shell_word(word) }
}

/// Whether it is a URL that may have a password or a token in it.
pub fn may_have_login(word: &str) -> bool {
    word.contains("://") && word.contains(['@', '?'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_says_where_and_how_is_shown_and_what_may_be_secret_is_not() {
        for (line, expected) in [
            (
                "/bin/kubectl apply -f last-month/ -n shop --server-side",
                "kubectl apply -f last-month/ -n shop --server-side",
            ),
            ("kubectl apply -f -", "kubectl apply -f -"),
            ("kubectl scale deploy/web --replicas=0", "kubectl scale deploy/web --replicas=0"),
            ("kubectl set image deploy/web web=web:2", "kubectl set image deploy/web web=web:2"),
            (
                "kubectl create secret generic s --from-literal a=PW --from-literal=b=PW",
                "kubectl create secret generic s --from-literal a=*** --from-literal=b=***",
            ),
            (
                "kubectl create secret docker-registry r --docker-password -PW",
                "kubectl create secret docker-registry r --docker-password ***",
            ),
            (r#"kubectl patch secret s -p{"data":"PW"}"#, "kubectl patch secret s -p=***"),
            (
                "kubectl patch secret s --patch PW --token=PW",
                "kubectl patch secret s --patch *** --token=***",
            ),
            ("kubectl set env deploy/web DB=PW -e A=PW", "kubectl set env deploy/web DB=*** -e A=***"),
            ("kubectl run p --image i -- sh -c PW", "kubectl run p --image i -- ***"),
            ("kubectl apply -f https://me:PW@host/a", "kubectl apply -f ***"),
            (
                "helm upgrade --install web ./chart --set a=PW,b=PW --new --password PW",
                "helm upgrade --install web ./chart --set a=*** --new --password ***",
            ),
            ("kubectl run p --image i login PW", "kubectl run p --image i *** ***"),
            ("kubectl -n a run -it --rm p --image i PW", "kubectl -n a run -it --rm *** --image i ***"),
            ("kubectl patch -Rf dir -Rp data:PW", "kubectl patch -Rf dir -Rp ***"),
            ("kubectl create --new --docker_password PW", "kubectl create --new --docker_password ***"),
            ("helm install a b --password --lower-case", "helm install a b --password ***"),
            ("kubectl plugin PW -c PW", "kubectl plugin ***"),
            ("helm --new plugin PW", "helm --new *** ***"),
            ("python3 deploy.py PW", "python3 deploy.py ***"),
            ("python3 -c PW", "python3 ***"),
        ] {
            assert_eq!(masked(&line.split(' ').map(Into::into).collect::<Vec<_>>()), expected);
        }
    }
}
