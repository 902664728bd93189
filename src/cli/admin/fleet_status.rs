//! `kubepawl status --fleet`. It fails only if there are sidecars to ask, and none answers.

use std::collections::BTreeSet;

use serde_json::json;

use super::sidecars::Fleet;
use crate::admin::client::Client;
use crate::cli::output::{self, Format};
use crate::fleet::overview::{self, Answer, Row};
use crate::k8s::owner;
use crate::proxy::budget::lease::Leases;
use crate::text::keyword::Keyword;

const HEADING: [&str; 6] = ["NAMESPACE", "WORKLOAD", "PODS", "POLICY", "LATCHED", "FINDINGS"];

pub async fn run(fleet: &Fleet, format: Format) -> anyhow::Result<()> {
    let call = async |client: &mut Client| {
        let mut second = client.clone();
        let (status, report) = tokio::try_join!(client.status(), second.report(String::new()))?;
        Ok(Answer::new(status, &report))
    };
    let ask = async { anyhow::Ok(fleet.ask(fleet.members().await?, call).await) };
    let leases = Leases::new(&fleet.upstream, &fleet.namespace);
    let (asked, shut) = tokio::join!(ask, leases.shut());
    let asked = asked?;
    let mut shut = shut.unwrap_or_else(|failure| {
        output::note(&format!(
            "the latch of a workload with no pod is not shown, since Leases cannot be listed: {}",
            failure.briefly()
        ));
        Vec::new()
    });
    shut.retain(|latch| fleet.has_latch(latch));
    let rows = overview::rows(&asked, &shut);
    if rows.is_empty() {
        output::note(&format!("no pod {} has the sidecar, or should have it", fleet.place()));
    }
    format.print(&json!({"workloads": rows}), |_| table(&rows))?;
    let mut answers = asked.iter().filter_map(|(_, answer)| answer.as_ref()).peekable();
    anyhow::ensure!(answers.peek().is_none() || answers.any(Result::is_ok), "no sidecar has answered");
    Ok(())
}

/// A workload is shown with its kind only if another in its namespace has its name.
fn shown_name<'a>(row: &'a Row, rows: &[Row]) -> &'a str {
    let name = owner::name_of(&row.workload);
    // The rows are in the order of their namespaces.
    let neighbours = rows[rows.partition_point(|it| it.namespace < row.namespace)..].iter();
    let namesakes = (neighbours.take_while(|it| it.namespace == row.namespace))
        .filter(|it| owner::name_of(&it.workload) == name);
    match namesakes.count() {
        _ if name.is_empty() => "(any)",
        1 => name,
        _ => &row.workload,
    }
}

fn cells(row: &Row, rows: &[Row]) -> [String; 6] {
    let list = |words: Vec<&str>| if words.is_empty() { "-".into() } else { words.join(",") };
    let texts = |all: &BTreeSet<String>| list(all.iter().map(String::as_str).collect());
    [
        row.namespace.clone(),
        shown_name(row, rows).into(),
        format!("{}/{}", row.answered, row.pods.len()),
        texts(&row.policies),
        texts(&row.latched),
        list(row.findings.iter().map(|kind| kind.as_str()).collect()),
    ]
}

/// A row's first note ends its line, and the others stand under that.
fn table(rows: &[Row]) -> Vec<String> {
    let heading = (!rows.is_empty()).then(|| (HEADING.map(String::from), Vec::new()));
    let rows: Vec<_> =
        heading.into_iter().chain(rows.iter().map(|row| (cells(row, rows), row.notes()))).collect();
    let widths: [_; 6] =
        std::array::from_fn(|at| rows.iter().map(|(cells, _)| cells[at].len() + 2).max().unwrap_or(0));
    let mut lines = Vec::new();
    for (cells, notes) in &rows {
        let start: String = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        let indent = " ".repeat(start.len());
        lines.push(start + notes.first().map_or("", String::as_str));
        lines.extend(notes.iter().skip(1).map(|note| format!("{indent}{note}")));
    }
    lines
}
