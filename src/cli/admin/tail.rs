//! `kubepawl tail`.

use std::pin::pin;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokio_stream::StreamExt;

use super::{Flags, describe};
use crate::admin::answers::{Decision, Event, Tailed};
use crate::cli::flags::choice;
use crate::cli::output::{self, Format};
use crate::policy::rules::decision::{HIDE_SECRETS, Outcome, READ_ONLY};
use crate::policy::rules::engine::Rules;
use crate::policy::rules::scope::Selector;

#[derive(clap::Args)]
pub struct Args {
    /// Only this rule's decisions; may be repeated
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = rule_name())]
    rule: Vec<&'static str>,
    /// Only this outcome; may be repeated
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = choice::<Outcome>())]
    outcome: Vec<Outcome>,
    /// Only namespaces that fit this pattern; may be repeated
    #[arg(short, long, value_delimiter = ',')]
    namespace: Vec<String>,
    /// Also print routine UID pins and added bodies, as --rule, --outcome and -o json do
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    flags: Flags,
}

fn rule_name() -> impl TypedValueParser<Value = &'static str> {
    let names = || Rules::NAMES.iter().copied().chain([READ_ONLY, HIDE_SECRETS]);
    let known = move |text: String| names().find(|name| name.eq_ignore_ascii_case(&text));
    PossibleValuesParser::new(names()).try_map(move |text| known(text).ok_or("unknown"))
}

pub async fn run(Args { rule, outcome, namespace, all, flags }: Args) -> anyhow::Result<()> {
    let shows_routine = all || !rule.is_empty() || !outcome.is_empty();
    let mut client = flags.connect().await?;
    let selector = Selector {
        contexts: flags.context().into_iter().collect(),
        namespaces: namespace,
        ..Selector::default()
    };
    let mut events = pin!(client.decisions(&rule, &outcome, selector).await?);
    output::note("waiting for decisions");
    while let Some(event) = events.try_next().await? {
        match (flags.output, &event) {
            (Format::Json, _) => output::print_json(&serde_json::to_string(&event)?)?,
            (Format::Text, Tailed::Lost { lost }) => {
                output::print_lines(&[format!(
                    "({lost} decisions were lost, because this reader was too slow)"
                )])?;
            }
            (Format::Text, Tailed::Event(event)) => {
                if shows_routine || !is_routine(&event.decision) {
                    output::print_lines(&[line(event)])?;
                }
            }
        }
    }
    Ok(())
}

/// A pin or an added body, which nearly every delete gets.
fn is_routine(decision: &Decision) -> bool {
    let is_change = matches!(decision.outcome.as_deref(), Some("changed" | "would_change"));
    is_change && (decision.rule == "uidPrecondition" || decision.before == "no body")
}

/// As in ` by kubectl as alice`.
fn caller(Event { user_agent, impersonated_user: user, .. }: &Event) -> String {
    let program = user_agent.split(['/', ' ']).find(|word| !word.is_empty());
    let mut phrase = program.map_or(String::new(), |program| format!(" by {program}"));
    phrase.extend((!user.is_empty()).then(|| format!(" as {user}")));
    phrase
}

fn line(event: &Event) -> String {
    let Event { context, verb, namespace, object, status, .. } = event;
    let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
    let dry_run = if event.dry_run { ", dry run" } else { "" };
    let (time, caller, decision) =
        (describe::or_empty(&event.time), caller(event), describe::decision(&event.decision));
    format!("{time} {context}: {verb} {object}{place}{caller} ({status}{dry_run}) {decision}")
}
