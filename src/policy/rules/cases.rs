//! What the rules' tables of cases are written in.

use bytes::Bytes;

use super::decision::Finding;
use super::facts::Facts;
use super::request::Request;
use super::rule::{Case, Rule};
use super::scope::Scope;
use crate::k8s::request::RequestInfo;

/// From a line such as `DELETE /api/v1/nodes/n`, which may end in one header as `name:value`.
pub fn request(line: &str, body: impl Into<Bytes>) -> Request {
    let mut words = line.splitn(3, ' ');
    let mut request = http::Request::builder().method(words.next().unwrap()).uri(words.next().unwrap());
    if let Some((name, value)) = words.next().and_then(|header| header.split_once(':')) {
        request = request.header(name, value);
    }
    let (parts, ()) = request.body(()).unwrap().into_parts();
    Request::new(RequestInfo::new(&parts.method, &parts.uri), String::new(), parts, body.into())
}

/// A rule's findings in short, such as `warn gracePeriodSeconds=1` or `refuse 403`.
pub fn findings(rule: &impl Rule, request: &Request, facts: &Facts) -> String {
    if !rule.concerns(request.head()) {
        return String::new();
    }
    let short = |finding: Finding| match finding {
        Finding::Change(change) => {
            format!("{} {}", if change.surprising { "warn" } else { "set" }, change.after)
        }
        Finding::Refuse(status) => {
            let wait = status.retry_after.map_or(String::new(), |wait| format!(" for {wait:?}"));
            format!("refuse {}{wait}", status.code.as_u16())
        }
        Finding::Hold(..) => "hold".into(),
        Finding::Withhold(_) => "withhold".into(),
        Finding::Save => "save".into(),
        Finding::Note(_) => "note".into(),
        Finding::Pass(_) => "pass".into(),
        Finding::Count(claims) => {
            format!("count {:?}", claims.iter().map(|claim| claim.uids.len()).collect::<Vec<_>>())
        }
        Finding::Latch(_) => "latch".into(),
    };
    let found = rule.check(Case { request, facts, scope: &Scope::default() });
    found.into_iter().map(short).collect::<Vec<_>>().join(", ")
}
