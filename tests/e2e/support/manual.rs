//! The commands in a page of the manual, typed into one shell as a reader would type them.
//!
//! In a `console` block, commands follow `$ ` and the rest is their output, where `...` stands for any text. In a `sh`
//! block, the output is not checked. A command must succeed unless an error is shown.
//! `<!-- not run: WHY -->` above a block leaves it out.

use std::path::PathBuf;

use wildmatch::WildMatchPattern;

use super::{Cmd, repository, until};

const ENDED: &str = "@@ ended with ";

/// A command, and the output that is shown for it.
#[derive(Debug)]
pub struct Step {
    pub command: String,
    pub output: Option<String>,
}

/// What a page tells its reader to type.
#[derive(Default)]
pub struct Page {
    pub steps: Vec<Step>,
    /// The commands of the blocks that are marked so.
    pub not_run: Vec<String>,
}

/// The README, and every page under `docs`.
pub fn manual() -> Vec<PathBuf> {
    let entries =
        ["docs", "docs/guides"].into_iter().flat_map(|dir| std::fs::read_dir(repository(dir)).unwrap());
    let pages = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    pages.chain([repository("README.md")]).collect()
}

/// Splits commands from their output. A command goes on past a final `\` or `|`, and through a `<<END` document.
pub fn transcript(text: &str, has_prompts: bool) -> Vec<Step> {
    let (mut steps, mut lines) = (Vec::<Step>::new(), text.lines());
    while let Some(line) = lines.next() {
        if line.is_empty() || line.starts_with("# ") {
            continue;
        }
        let Some(first) = line.strip_prefix(if has_prompts { "$ " } else { "" }) else {
            *steps.last_mut().unwrap().output.as_mut().unwrap() += &format!("{line}\n");
            continue;
        };
        let mut command = first.to_owned();
        while command.ends_with(['\\', '|']) || first.contains("<<END") && !command.ends_with("\nEND") {
            command += &format!("\n{}", lines.next().unwrap());
        }
        steps.push(Step { command, output: has_prompts.then(String::new) });
    }
    steps
}

impl Step {
    /// Whether this is the output that is shown, however its lines are wrapped.
    pub fn shows(&self, printed: &str) -> bool {
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.output.as_ref().is_none_or(|shown| {
            WildMatchPattern::<'…', '\0'>::new(&words(shown).replace("...", "…")).matches(&words(printed))
        })
    }

    fn shows_a_failure(&self) -> bool {
        let is_error = |line: &str| ["Error", "error:", "kubepawl: "].iter().any(|it| line.starts_with(it));
        self.output.as_ref().is_some_and(|shown| shown.lines().any(is_error))
    }
}

impl Page {
    pub fn read(path: &str) -> Self {
        let (text, mut page) = (std::fs::read_to_string(repository(path)).unwrap(), Self::default());
        let pieces: Vec<_> = text.split("```").collect();
        for [before, block] in pieces.as_chunks().0 {
            let (language, body) = block.split_once('\n').unwrap();
            assert!(matches!(language, "sh" | "console"), "{path}: nothing checks this block:\n{block}");
            let steps = transcript(body, language == "console");
            if before.trim_end().lines().last().is_some_and(|line| line.starts_with("<!-- not run: ")) {
                page.not_run.extend(steps.into_iter().map(|step| step.command));
            } else {
                page.steps.extend(steps);
            }
        }
        page
    }

    /// `bash` reads the commands from its stdin, so a shell that one of them starts reads those up to `exit`.
    #[track_caller]
    pub fn follow(&self, bash: Cmd, directory: &str) {
        assert!(!self.steps.is_empty());
        let typed: String =
            self.steps.iter().map(|step| format!("{}\necho \"{ENDED}$?\"\n", step.command)).collect();
        // Through a pipe, since bash reads ahead in a file.
        let start = format!(
            "cat | bash\nexec 2>&1; shopt -s expand_aliases; set -o pipefail; cd {}",
            shlex::try_quote(directory).unwrap()
        );
        let shell = bash.env("SHELL", "bash").stdin(format!("{start}\n{typed}")).spawn();
        let (mut read, mut wrong) = (0, String::new());
        for step in &self.steps {
            until(&format!("`{}` ends\n{wrong}", step.command), || shell.stdout()[read..].contains(ENDED));
            let all = shell.stdout();
            let (printed, rest) = all[read..].split_once(ENDED).unwrap();
            let (code, rest) = rest.split_once('\n').unwrap();
            read = all.len() - rest.len();
            if !step.shows(printed) || code != "0" && !step.shows_a_failure() {
                wrong += &format!("$ {}\n{printed}(exit code {code})\n\n", step.command);
            }
        }
        assert!(wrong.is_empty(), "the page shows something else for:\n\n{wrong}");
    }
}
