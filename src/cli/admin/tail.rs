//! `kubepawl tail`.

use std::pin::pin;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::Value;
use tokio_stream::StreamExt;

use super::{Flags, describe};
use crate::cli::flags::choice;
use crate::cli::output::{self, Format, text};
use crate::rules::decision::Outcome;
use crate::rules::engine::Rules;
use crate::rules::scope::Selector;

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
    #[command(flatten)]
    flags: Flags,
}

fn rule_name() -> impl TypedValueParser<Value = &'static str> {
    let known = |text: String| Rules::NAMES.iter().copied().find(|name| name.eq_ignore_ascii_case(&text));
    PossibleValuesParser::new(Rules::NAMES).try_map(move |text| known(text).ok_or("unknown"))
}

pub async fn run(Args { rule, outcome, namespace, flags }: Args) -> anyhow::Result<()> {
    let mut client = flags.connect().await?;
    let mut events = pin!(
        client.decisions(&rule, &outcome, Selector { namespaces: namespace, ..Selector::default() }).await?
    );
    output::note("waiting for decisions");
    while let Some(event) = events.try_next().await? {
        match flags.output {
            Format::Json => output::print_json(&event.to_string())?,
            Format::Text => output::print_lines(&[line(&event)])?,
        }
    }
    Ok(())
}

fn line(event: &Value) -> String {
    if let Some(lost) = event.get("lost") {
        return format!("({lost} decisions were lost, because this reader was too slow)");
    }
    let [time, verb, namespace, object, status] =
        ["time", "verb", "namespace", "object", "status"].map(|key| text(&event[key]));
    let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
    format!("{time} {verb} {object}{place} ({status}) {}", describe::decision(&event["decision"]))
}
