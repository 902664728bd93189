//! `kubepawl tail`.

use std::pin::pin;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokio_stream::StreamExt;

use super::sidecars::{Choice, Target};
use super::{Flags, describe, fleet_tail};
use crate::admin::answers::{Decision, Event, Tailed};
use crate::admin::client::Client;
use crate::cli::flags::choice;
use crate::cli::output::{self, Format};
use crate::fleet::pod_name::PodName;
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
    /// Only objects in namespaces that fit this pattern; may be repeated. For --fleet or --pod NAME, where the pods are
    #[arg(short, long, value_delimiter = ',')]
    namespace: Vec<String>,
    /// Also print routine UID pins and added bodies, as --rule, --outcome and -o json do
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    sidecars: Choice,
    #[command(flatten)]
    flags: Flags,
}

fn rule_name() -> impl TypedValueParser<Value = &'static str> {
    let names = || Rules::NAMES.iter().copied().chain([READ_ONLY, HIDE_SECRETS]);
    let known = move |text: String| names().find(|name| name.eq_ignore_ascii_case(&text));
    PossibleValuesParser::new(names()).try_map(move |text| known(text).ok_or("unknown"))
}

/// A line of JSON.
#[derive(serde::Serialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<&'a str>,
    #[serde(flatten)]
    event: &'a Tailed,
}

pub async fn run(Args { rule, outcome, mut namespace, all, sidecars, flags }: Args) -> anyhow::Result<()> {
    let shows_routine = all || !rule.is_empty() || !outcome.is_empty();
    let of_pods = if sidecars.takes_the_namespace() { std::mem::take(&mut namespace) } else { Vec::new() };
    anyhow::ensure!(of_pods.len() < 2, "give one namespace for the pods; with -A, -n filters the objects");
    let target = sidecars.target(&flags, of_pods.first().map(String::as_str)).await?;
    let contexts = Some(target.context(&flags)).filter(|it| !it.is_empty()).into_iter().collect();
    let selector = Selector { contexts, namespaces: namespace, ..Selector::default() };
    let follow = async |mut client: Client, pod: Option<&str>| {
        let mut events = pin!(client.decisions(&rule, &outcome, selector.clone()).await?);
        if pod.is_none() {
            output::note("waiting for decisions");
        }
        while let Some(event) = events.try_next().await? {
            match (flags.output, &event) {
                (Format::Json, event) => output::print_json(&serde_json::to_string(&Line { pod, event })?)?,
                (Format::Text, Tailed::Lost { lost }) => {
                    output::print_lines(&[format!(
                        "({lost} decisions were lost, because this reader was too slow)"
                    )])?;
                }
                (Format::Text, Tailed::Event(event)) => {
                    if shows_routine || !is_routine(&event.decision) {
                        output::print_lines(&[line(event, pod.unwrap_or(&event.context))])?;
                    }
                }
            }
        }
        anyhow::Ok(())
    };
    match &target {
        Target::Fleet(fleet) => {
            fleet_tail::follow_all(fleet, async |client, pod: &PodName| {
                follow(client, Some(&pod.to_string())).await
            })
            .await
        }
        one => follow(one.connect(&flags).await?, None).await,
    }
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

/// `source` is its context, or its pod.
fn line(event: &Event, source: &str) -> String {
    let Event { verb, namespace, object, status, .. } = event;
    let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
    let dry_run = if event.dry_run { ", dry run" } else { "" };
    let (time, caller, decision) =
        (describe::or_empty(&event.time), caller(event), describe::decision(&event.decision));
    format!("{time} {source}: {verb} {object}{place}{caller} ({status}{dry_run}) {decision}")
}
