//! What the checks' tables of cases are written in.

use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode};

use crate::k8s::body::hash::quick_hash;
use crate::k8s::body::summary::Summary;
use crate::k8s::request::tests::info;
use crate::telemetry::report::request::{Answered, Asked, Call, Millis, Sent, client_key};
use crate::telemetry::report::streaks::Hit;

/// Makes a call of a line such as `PUT /api/v1/nodes/n 409 by=kubectl/1 version=7`.
///
/// After the status come `by`, `took`, `bytes`, `objects`, `body`, `lock`, `binds`, the object's `name`, `version`,
/// `content`, `owner` and `generated`, and headers as `>name=value` or `<name=value`, with `+` for a space.
pub fn with_call<T>(line: &str, started: Millis, see: impl FnOnce(&Call<'_>) -> T) -> T {
    let words: Vec<_> = line.split_whitespace().collect();
    let pairs = || words[3..].iter().map(|word| word.split_once('=').unwrap_or((word, "")));
    let option = |key: &str| pairs().find(|(name, _)| *name == key).map(|(_, value)| value);
    let number = |key| option(key).map_or(0, |value| value.parse::<u64>().unwrap());
    let headers = |mark: char| -> HeaderMap {
        let own =
            pairs().filter_map(|(name, value)| Some((name.strip_prefix(mark)?, value.replace('+', " "))));
        own.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())).collect()
    };
    let (info, user_agent) = (info(&words[..2].join(" ")), option("by").unwrap_or("operator/1"));
    let query = words[1].split_once('?').map_or("", |(_, query)| query);
    let answered = Answered {
        bytes: number("bytes"),
        plain_bytes: number("bytes"),
        objects: Some(number("objects") as usize),
        is_lock: option("lock").is_some(),
        bound_role: option("binds").map(|name| ("roles", name.into())),
        ..Answered::of(words[2].parse::<StatusCode>().unwrap(), &headers('<'))
    };
    see(&Call {
        context: "c",
        user_agent,
        info: &info,
        target: info.resource().unwrap_or_default(),
        asked: &Asked::of(info.verb, query, &headers('>'), user_agent, 0),
        sent: Some(Sent { hash: quick_hash(option("body")), ..Sent::default() }),
        answered: &answered,
        object: Some(Summary {
            name: option("name").unwrap_or("o"),
            is_generated: option("generated").is_some(),
            owner: option("owner").map(|owner| owner.split_once('/').unwrap_or(("Owner", owner))),
            version: option("version").map(quick_hash),
            content: option("content").map(quick_hash),
        }),
        started,
        took: Duration::from_millis(number("took")),
        client: client_key("c", user_agent),
    })
}

/// Sends the lines, which `;` parts, `rounds` times, with a pause before each. `#` stands for the round's number.
/// Returns how many requests the hits told of.
pub fn counted(
    mut see: impl FnMut(&Call<'_>) -> Option<Hit>,
    lines: &str,
    rounds: usize,
    pause: Millis,
) -> u64 {
    let (mut now, mut count) = (0, 0);
    for round in 0..rounds {
        for line in lines.replace('#', &round.to_string()).split(';') {
            now = with_call(line, now + pause, |call| {
                count += see(call).map_or(0, |hit| hit.cost.requests);
                call.ended()
            });
        }
    }
    count
}
