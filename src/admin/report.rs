//! The report and the needed roles, to their messages and back.

use jiff::Timestamp;

use super::pb;
use super::wire::{Numbered, timestamp};
use crate::telemetry::report::finding::{Finding, Kind, Report};
use crate::telemetry::report::role::{Needed, Role, Rule};
use crate::text::keyword::Keyword;

impl Numbered for Kind {
    fn number(self) -> i32 {
        i32::from(match self {
            Self::WriteLoop => pb::FindingKind::WriteLoop,
            Self::CreateFlood => pb::FindingKind::CreateFlood,
            Self::Polling => pb::FindingKind::Polling,
            Self::RetryStorm => pb::FindingKind::RetryStorm,
            Self::BigList => pb::FindingKind::BigList,
            Self::WatchChurn => pb::FindingKind::WatchChurn,
            Self::DeprecatedApi => pb::FindingKind::DeprecatedApi,
            Self::Forbidden => pb::FindingKind::Forbidden,
        })
    }
}

fn time(message: Option<prost_types::Timestamp>) -> Timestamp {
    message.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok()).unwrap_or_default()
}

impl From<Report> for pb::GetReportResponse {
    fn from(report: Report) -> Self {
        let finding = |it: Finding| pb::Finding {
            kind: it.kind.number(),
            context: it.context,
            user_agent: it.user_agent,
            verb: it.verb,
            namespace: it.namespace,
            object: it.object,
            count: it.count,
            first_time: Some(timestamp(it.first_time)),
            last_time: Some(timestamp(it.last_time)),
            bytes: it.bytes,
            waited_seconds: it.waited_seconds,
            detail: it.detail,
            cure: it.cure,
        };
        Self {
            findings: report.findings.into_iter().map(finding).collect(),
            requests: report.requests,
            bytes: report.bytes,
            start_time: Some(timestamp(report.start_time)),
            end_time: Some(timestamp(report.end_time)),
            dropped_counters: report.dropped_counters,
            unlisted_requests: report.unlisted_requests,
        }
    }
}

impl TryFrom<pb::GetReportResponse> for Report {
    type Error = anyhow::Error;

    fn try_from(report: pb::GetReportResponse) -> anyhow::Result<Self> {
        let finding = |it: pb::Finding| {
            let kind = Kind::ALL.iter().copied().find(|kind| kind.number() == it.kind);
            Ok(Finding {
                kind: kind.ok_or_else(|| {
                    anyhow::anyhow!("the proxy is of a later release; use that to read its report")
                })?,
                context: it.context,
                user_agent: it.user_agent,
                verb: it.verb,
                namespace: it.namespace,
                object: it.object,
                count: it.count,
                first_time: time(it.first_time),
                last_time: time(it.last_time),
                bytes: it.bytes,
                waited_seconds: it.waited_seconds,
                detail: it.detail,
                cure: it.cure,
            })
        };
        Ok(Self {
            findings: report.findings.into_iter().map(finding).collect::<anyhow::Result<_>>()?,
            requests: report.requests,
            bytes: report.bytes,
            start_time: time(report.start_time),
            end_time: time(report.end_time),
            dropped_counters: report.dropped_counters,
            unlisted_requests: report.unlisted_requests,
        })
    }
}

impl From<Needed> for pb::GetRolesResponse {
    fn from(Needed { roles, dropped }: Needed) -> Self {
        let rule = |Rule { api_groups, resources, resource_names, non_resource_urls, verbs }| pb::RoleRule {
            api_groups,
            resources,
            resource_names,
            non_resource_urls,
            verbs,
        };
        let role =
            |Role { namespace, rules }| pb::Role { namespace, rules: rules.into_iter().map(rule).collect() };
        Self { roles: roles.into_iter().map(role).collect(), dropped_requests: dropped }
    }
}

impl From<pb::GetRolesResponse> for Needed {
    fn from(pb::GetRolesResponse { roles, dropped_requests }: pb::GetRolesResponse) -> Self {
        let rule = |pb::RoleRule { api_groups, resources, resource_names, non_resource_urls, verbs }| Rule {
            api_groups,
            resources,
            resource_names,
            non_resource_urls,
            verbs,
        };
        let role =
            |pb::Role { namespace, rules }| Role { namespace, rules: rules.into_iter().map(rule).collect() };
        Self { roles: roles.into_iter().map(role).collect(), dropped: dropped_requests }
    }
}
