//! The report for a person: a line for each finding, and under each kind its cure.

use jiff::Timestamp;

use crate::k8s::catalog::Catalog;
use crate::k8s::request::Resource;
use crate::telemetry::report::finding::{Finding, Kind, Report};
use crate::text::keyword::Keyword;

/// A controller with a habit shows it on every object. `-o json` has the rest.
const SHOWN_OF_A_KIND: usize = 10;

pub fn lines(report: &Report) -> Vec<String> {
    let findings = match report.findings.len() {
        0 => "no findings".into(),
        count => counted(count as u64, "finding"),
    };
    let (requests, length) =
        (counted(report.requests, "request"), between(report.start_time, report.end_time));
    let mut lines = vec![format!("{findings} in {requests} ({}) over {length}", size(report.bytes))];
    let by_kind: Vec<_> = report.findings.chunk_by(|a, b| a.kind == b.kind).collect();
    let has_several_contexts = report.findings.iter().any(|it| it.context != report.findings[0].context);
    let row =
        |it: &Finding| [it.kind.as_str().into(), what(it), who(it, has_several_contexts), how_often(it)];
    let rows: Vec<Vec<_>> =
        by_kind.iter().map(|all| all.iter().take(SHOWN_OF_A_KIND).map(row).collect()).collect();
    let width =
        |column: usize| rows.iter().flatten().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let (first, second, third) = (width(0), width(1), width(2));
    for (all, rows) in by_kind.iter().zip(&rows) {
        let line = |[kind, what, who, how]: &[String; 4]| {
            format!("{kind:first$}  {what:second$}  {who:third$}  {how}")
        };
        lines.extend(rows.iter().map(line));
        if all.len() > rows.len() {
            lines.push(format!("{:first$}  and {} more, which JSON shows", "", all.len() - rows.len()));
        }
        lines.push(format!("{:first$}  cure: {}", "", all[0].cure));
    }
    if report.unlisted_requests > 0 {
        let requests = counted(report.unlisted_requests, "more request");
        lines.push(format!("to stay within memory, the findings of {requests} are not listed"));
    }
    if report.dropped_counters > 0 {
        let counters = counted(report.dropped_counters, "counter");
        lines.push(format!(
            "to stay within memory, the proxy dropped {counters}, so it may have missed a slow habit"
        ));
    }
    lines
}

fn what(Finding { object, namespace, .. }: &Finding) -> String {
    let spans_namespaces = || {
        let target = Resource::of(object.split(' ').next().unwrap_or(""), "", "");
        Catalog::built_in().types.iter().any(|known| known.is(target) && !known.is_cluster_scoped)
    };
    match namespace.as_str() {
        "" if spans_namespaces() => format!("{object}, all namespaces"),
        "" => object.clone(),
        namespace => format!("{object} in {namespace}"),
    }
}

fn who(finding: &Finding, with_context: bool) -> String {
    let program =
        finding.user_agent.split(['/', ' ']).find(|word| !word.is_empty()).unwrap_or("no User-Agent");
    if with_context { format!("by {program} in {}", finding.context) } else { format!("by {program}") }
}

fn how_often(finding: &Finding) -> String {
    let mut text = counted(finding.count, if finding.verb == "other" { "request" } else { &finding.verb });
    if finding.count > 1 {
        text += &format!(" in {}", between(finding.first_time, finding.last_time));
    }
    if !matches!(finding.kind, Kind::DeprecatedApi | Kind::Forbidden) {
        text += &format!(", {}", size(finding.bytes));
    }
    if finding.detail.is_empty() { text } else { format!("{text}, {}", finding.detail) }
}

pub fn counted(count: u64, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ if noun.ends_with("ch") => format!("{count} {noun}es"),
        _ => format!("{count} {noun}s"),
    }
}

fn between(first: Timestamp, last: Timestamp) -> String {
    match last.duration_since(first).as_secs_f64().max(0.0) {
        seconds @ ..10.0 => format!("{seconds:.1} s"),
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        seconds @ ..7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.0} h", seconds / 3600.0),
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{} kB", bytes / 1000),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_says_how_much_it_saw_what_it_found_and_what_it_had_to_drop() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut report = Report { requests: 832, bytes: 311_000_000, end_time: at(300), ..Report::default() };
        assert_eq!(lines(&report), ["no findings in 832 requests (311.0 MB) over 5 min"]);
        let finding = Finding {
            kind: Kind::Polling,
            context: "c".into(),
            user_agent: "operator/1.0 (linux)".into(),
            verb: "list".into(),
            namespace: String::new(),
            object: "secrets".into(),
            count: 52,
            first_time: at(0),
            last_time: at(45),
            bytes: 310_000_000,
            waited_seconds: 1.0,
            detail: String::new(),
            cure: "watch".into(),
        };
        (report.findings, report.dropped_counters) = (vec![finding; 12], 7);
        let lines = lines(&report);
        assert_eq!(lines[1], "polling  secrets, all namespaces  by operator  52 lists in 45 s, 310.0 MB");
        assert_eq!(lines[11..13], ["         and 2 more, which JSON shows", "         cure: watch"]);
        assert!(lines[13].contains("dropped 7 counters"));
    }
}
