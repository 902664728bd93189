//! Reads the command line of a `kubectl delete`, as far as it takes to run that again safely.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

/// Before the verb, kubectl takes the next word for the value of any other flag.
const GLOBAL_SWITCHES: [&str; 4] =
    ["--insecure-skip-tls-verify", "--match-server-version", "--warnings-as-errors", "--disable-compression"];
/// After it, the flags whose value may be the next word. One that is missing here only costs a needless rehearsal.
const WITH_VALUE: [&str; 19] = [
    "-n",
    "--namespace",
    "--context",
    "--kubeconfig",
    "--cluster",
    "--user",
    "--as",
    "--as-group",
    "--as-uid",
    "-s",
    "--server",
    "--token",
    "--request-timeout",
    "--cache-dir",
    "-v",
    "-o",
    "--output",
    "--grace-period",
    "--timeout",
];
/// The starts of the flags that choose objects.
const SELECTING: [&str; 8] =
    ["-f", "-k", "-l", "-R", "--filename", "--kustomize", "--selector", "--field-selector"];
const STDIN: [&str; 2] = ["-", "/dev/stdin"];

/// The starts of the flags that `replace` has and `delete` lacks.
const OF_REPLACE: [&str; 3] = ["--save-config", "--validate", "--field-manager"];

/// The program and the arguments of a `kubectl delete` or `kubectl replace --force` that may name several objects.
#[derive(Clone)]
pub struct Several(pub Vec<OsString>);

impl Several {
    pub fn of(words: &[OsString]) -> Option<Self> {
        // A plugin's name starts with `kubectl-` too, and it might not heed a dry run.
        let version = Path::new(words.first()?).file_name()?.to_str()?.strip_prefix("kubectl")?;
        if !version.chars().all(|c| c.is_ascii_digit() || "-._v".contains(c)) {
            return None;
        }
        let verb = place_of_verb(words)?;
        let (mut flags, mut plain) = (Vec::new(), Vec::new());
        let mut rest = words[1..].iter().map(|word| word.to_string_lossy());
        flags.extend(rest.by_ref().take(verb - 1).filter(|word| word.starts_with('-')));
        while let Some(word) = rest.next() {
            if WITH_VALUE.contains(&&*word) {
                rest.next();
            } else if word.starts_with('-') {
                flags.push(word);
            } else {
                plain.push(word);
            }
        }
        let has =
            |starts: &[&str]| flags.iter().any(|flag| starts.iter().any(|start| flag.starts_with(start)));
        let names_one = match plain.get(1..)? {
            [object] => object.contains('/'),
            [kind, _] => !kind.contains([',', '/']),
            _ => false,
        };
        // `--raw` disregards a dry run.
        let deletes = words[verb] == "delete" || words[verb] == "replace" && has(&["--force"]);
        let is_several = deletes && !has(&["--raw"]) && (!names_one || has(&SELECTING));
        is_several.then(|| Self(words.into()))
    }

    /// Whatever may be the name of a file.
    fn files(&self) -> impl Iterator<Item = &str> {
        let parts =
            self.0[1..].iter().filter_map(|word| word.to_str()).flat_map(|word| word.split([',', '=']));
        parts.map(|part| part.strip_prefix("-f").unwrap_or(part))
    }

    pub fn reads_stdin(&self) -> bool {
        self.files().any(|file| STDIN.contains(&file))
    }

    /// Whether it names a pipe, from which a second reader would take what the first has yet to read.
    pub fn reads_a_pipe(&self, dir: &Path) -> bool {
        self.files().filter(|file| !STDIN.contains(file)).any(|file| {
            ["/dev/", "/proc/"].iter().any(|start| file.starts_with(start))
                || dir.join(file).metadata().is_ok_and(|it| it.file_type().is_fifo())
        })
    }

    /// The arguments of a `delete` of its objects, with `flags` where they override its own.
    pub fn arguments_with(&self, flags: Vec<String>) -> Vec<OsString> {
        let (verb, mut words) = (place_of_verb(&self.0), Vec::<OsString>::new());
        let mut rest = self.0.iter().enumerate().skip(1);
        while let Some((place, word)) = rest.next() {
            if Some(place) == verb {
                words.push("delete".into());
            } else if word == "--field-manager" {
                rest.next();
            } else if !OF_REPLACE.iter().any(|flag| word.as_encoded_bytes().starts_with(flag.as_bytes())) {
                words.push(word.clone());
            }
        }
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end..end, flags.into_iter().map(Into::into));
        words
    }
}

fn place_of_verb(words: &[OsString]) -> Option<usize> {
    let mut rest = words.iter().map(|word| word.to_string_lossy()).enumerate().skip(1);
    while let Some((place, word)) = rest.next() {
        if !word.starts_with('-') {
            return Some(place);
        }
        let has_its_value = word.contains('=') || !word.starts_with("--") && word.len() > 2;
        if !has_its_value && !GLOBAL_SWITCHES.contains(&&*word) {
            rest.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn several(line: &str) -> Option<Several> {
        Several::of(&line.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn only_a_kubectl_delete_that_may_name_several_objects_is_run_again() {
        for line in [
            "cm a b",
            "cm/a secret/b",
            "cm,secret a",
            "cm --all",
            "cm -l a=b",
            "-f x.yaml",
            "-k.",
            "cm -la x",
        ] {
            assert!(several(&format!("/bin/kubectl-1.29 -n shop delete {line}")).is_some(), "{line}");
        }
        for line in [
            "kubectl",
            "kubectl delete cm a",
            "kubectl --context prod delete cm/a -n shop --wait=false",
            "kubectl delete --raw /api/v1/nodes/a",
            "kubectl exec web -- delete a b c",
            "kubectl -n delete get cm a b",
            "kubectl replace -f a.yaml",
            "kubectl-tidy delete cm a b",
            "helm delete a b c",
        ] {
            assert!(several(line).is_none(), "{line}");
        }
    }

    #[test]
    fn standard_input_and_pipes_are_told_from_files() {
        for (line, is_stdin, is_pipe) in [
            ("-f a.yaml", false, false),
            ("-f -", true, false),
            ("-f-", true, false),
            ("--filename=a.yaml,/dev/stdin", true, false),
            ("-f /dev/fd/63", false, true),
        ] {
            let words = several(&format!("kubectl delete {line}")).unwrap();
            assert_eq!(
                (words.reads_stdin(), words.reads_a_pipe(Path::new("/"))),
                (is_stdin, is_pipe),
                "{line}"
            );
        }
    }

    #[test]
    fn our_flags_come_after_its_own_and_before_a_double_dash() {
        let words = several("kubectl delete cm --dry-run=none -- a b").unwrap();
        assert_eq!(
            words.arguments_with(vec!["--x".into()]),
            ["delete", "cm", "--dry-run=none", "--x", "--", "a", "b"]
        );
    }
}
