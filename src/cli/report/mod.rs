//! `kubepawl report`, and the flags with which `run` ends in one.

mod text;

use super::admin::Flags;
use super::admin::fleet_output;
use super::admin::sidecars::{Fleet, InNamespace, Target};
use super::flags::choice;
use super::output::{self, Format};
use super::signals::Ending;
use crate::admin::client::Client;
use crate::proxy::ProxyState;
use crate::telemetry::report::finding::{Kind, Report};
use crate::telemetry::report::role::Needed;
use crate::text::escape::{Syntax, escape};
use crate::text::keyword::{Keyword, keywords};

keywords!(Form {
    Text = "text",
    Json = "json",
    Role = "role",
});

// The arguments of `report`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sidecars: InNamespace,
    #[command(flatten)]
    flags: Flags<Form>,
}

pub async fn run(Args { sidecars, flags }: Args) -> anyhow::Result<()> {
    let target = sidecars.target(&flags).await?;
    if flags.output == Form::Role {
        return print_roles(&target.connect(&flags).await?.roles().await?);
    }
    let format = if flags.output == Form::Json { Format::Json } else { Format::Text };
    if let Target::Fleet(fleet) = &target {
        return of_fleet(fleet, format).await;
    }
    format.print(&target.connect(&flags).await?.report(target.context(&flags)).await?, text::lines)
}

/// In text, the pods with no finding share one line.
async fn of_fleet(fleet: &Fleet, format: Format) -> anyhow::Result<()> {
    let answers = fleet.ask_all(async |client: &mut Client| client.report(String::new()).await).await?;
    let lines = |report: &Report| if report.findings.is_empty() { Vec::new() } else { text::lines(report) };
    let printed = fleet_output::print_all(format, &answers, lines);
    let quiet: Vec<_> =
        answers.iter().flat_map(|(_, report)| report).filter(|it| it.findings.is_empty()).collect();
    if format == Format::Text && !quiet.is_empty() {
        let requests = text::counted(quiet.iter().map(|report| report.requests).sum(), "request");
        output::print_lines(&[format!(
            "no findings in {}, with {requests}",
            fleet_output::pods(quiet.len())
        )])?;
    }
    printed
}

fn print_json(report: &Report) -> anyhow::Result<()> {
    output::print_json(&serde_json::to_string_pretty(report)?)
}

fn print_roles(needed: &Needed) -> anyhow::Result<()> {
    needed.notes().iter().for_each(|note| output::note(note));
    output::raw(&escape(&needed.to_yaml(), Syntax::Yaml))
}

#[derive(clap::Args)]
#[command(next_help_heading = "The report")]
pub struct AtEnd {
    /// When the command ends, report what it did wrong: as text on stderr, or as json or a role on stdout
    #[arg(long, value_name = "FORM", num_args = 0..=1, require_equals = true, default_missing_value = "text", value_parser = choice::<Form>())]
    report: Option<Form>,
    /// Exit with 1 if the command passed, and the report has a finding of one of these kinds
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', ignore_case = true, value_parser = choice::<Kind>())]
    fail_on: Vec<Kind>,
}

impl AtEnd {
    /// Prints what was asked for, and returns how `run` is to end.
    pub fn conclude(&self, shared: &ProxyState, ending: Ending) -> Ending {
        if self.report.is_none() && self.fail_on.is_empty() {
            return ending;
        }
        let mut report = shared.telemetry.report.report(None);
        let printed = match self.report {
            Some(Form::Json) => print_json(&report),
            Some(Form::Role) => print_roles_of_run(shared),
            Some(Form::Text) => {
                note(&report);
                Ok(())
            }
            None => Ok(()),
        };
        let mut has_failed = printed.inspect_err(output::error).is_err();
        report.findings.retain(|finding| self.fail_on.contains(&finding.kind));
        if !report.findings.is_empty() {
            if self.report != Some(Form::Text) {
                note(&report);
            }
            let mut kinds: Vec<_> = report.findings.iter().map(|finding| finding.kind.as_str()).collect();
            kinds.dedup();
            output::note(&format!("failed on {}", kinds.join(", ")));
            has_failed = true;
        }
        if has_failed && ending == Ending::Code(0) { Ending::Code(1) } else { ending }
    }
}

fn note(report: &Report) {
    output::note_lines(text::lines(report).iter().map(String::as_str));
}

/// Of the context that the command used, which need not be the current one.
fn print_roles_of_run(shared: &ProxyState) -> anyhow::Result<()> {
    let opened = shared.contexts.opened();
    let all = opened.iter().map(|it| (it.context(), shared.telemetry.report.needed(it.context())));
    match &all.filter(|(_, needed)| !needed.roles.is_empty()).collect::<Vec<_>>()[..] {
        [] => print_roles(&Needed::default()),
        [(_, needed)] => print_roles(needed),
        several => anyhow::bail!(
            "the command used the contexts {:?}, and a Role is for one; \
             end it with `kubepawl report -o role --context NAME` for each",
            several.iter().map(|(context, _)| context).collect::<Vec<_>>()
        ),
    }
}
