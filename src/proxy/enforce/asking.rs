//! Puts a guard's question to the person at `run`'s terminal, and makes a grant of a yes.

use std::path::PathBuf;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use tokio::time::timeout;

use crate::k8s::caller::{KUBECTL_COMMAND, KUBECTL_SESSION, digest, header_text};
use crate::k8s::request::Removal;
use crate::k8s::status::Status;
use crate::policy::rules::grant::{Grant, Question};
use crate::policy::rules::request::Request;
use crate::proxy::exchange::Exchange;
use crate::store::grants::login_name;
use crate::store::pending::Pending;
use crate::text::keyword::Keyword;

/// How a refusal ends that the person has asked for.
pub const DECLINED: &str = "not confirmed, so it was not sent";
/// After this long, nobody is taken to be there.
const PATIENCE: Duration = Duration::from_secs(300);
/// Only the command that was asked about can use its grants, and helm may wait long for a hook.
const GRANT_LASTS: Duration = Duration::from_secs(3600);

pub enum Answer {
    /// There may be a new grant.
    JudgeAgain,
    /// The guard's own refusal stands.
    NotAsked,
    Refuse(Status),
}

/// `command` is the one that a yes is for.
pub async fn ask(cx: &Exchange, request: &Request, command: u128, question: &Question) -> Answer {
    let commands = &cx.shared.commands;
    let Some(person) = commands.person() else { return Answer::NotAsked };
    // A program that does not name its commands is not asked the same again as it retries.
    let asker = cx.command(&request.parts.headers);
    let asker = asker.unwrap_or_else(|| digest([&cx.connection.id.to_le_bytes(), question.text.as_bytes()]));
    let asker = commands.find_or_add(asker);
    let declined = Status::new(StatusCode::FORBIDDEN, format!("{}: {DECLINED}", request.context()));
    if asker.declined.get().is_some() {
        return Answer::Refuse(declined);
    }
    let Ok(_turn) = commands.asking.try_lock() else {
        // The open question may be about this request too.
        drop(commands.asking.lock().await);
        return Answer::JudgeAgain;
    };
    let answer = tokio::select! {
        answer = timeout(PATIENCE, person.ask(&question.text)) => answer.unwrap_or(Some(false)),
        () = cx.shared.draining.cancelled() => None,
    };
    match answer {
        None => Answer::NotAsked,
        Some(false) => {
            _ = asker.declined.set(());
            // kubectl would go on to its other objects. helm must be left to record its failure.
            if is_kubectl_delete(request) {
                _ = asker.stopped.set(rest_of_command());
            }
            Answer::Refuse(declined)
        }
        Some(true) => match grant(cx, command, question).await {
            Ok(()) => Answer::JudgeAgain,
            Err(error) => {
                let message = format!("your yes cannot be recorded, so this was not sent: {error}");
                Answer::Refuse(Status::new(StatusCode::SERVICE_UNAVAILABLE, message))
            }
        },
    }
}

/// `kubectl replace --force` too deletes all of its objects, and makes them again only if that has worked.
pub fn is_kubectl_delete(request: &Request) -> bool {
    let headers = &request.parts.headers;
    request.info.removal() == Some(Removal::Object)
        && headers.contains_key(KUBECTL_SESSION)
        && ["kubectl delete", "kubectl replace"].contains(&header_text(headers, KUBECTL_COMMAND))
}

/// What kubectl gets for each object after the refusal.
pub fn rest_of_command() -> Status {
    Status::new(StatusCode::FORBIDDEN, "not sent, since a part of this command was refused")
}

/// A locked proxy asks nobody. It leaves the question in the store, for `allow --pending` in the person's own terminal.
pub async fn leave_pending(
    cx: &Exchange,
    request: &Request,
    question: &Question,
    refusal: &Status,
    wait: Duration,
) {
    let Some(store) = cx.cluster.store.dir().ok().filter(|_| cx.shared.is_locked).map(PathBuf::from) else {
        return;
    };
    // The store has a grant's time in milliseconds, and the two are compared.
    let time = Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default();
    let target = request.subject().target;
    let pending = Pending {
        server: cx.cluster.key.clone(),
        context: request.context().into(),
        verb: request.info.verb.as_str().into(),
        object: target.to_string(),
        namespace: target.namespace.into(),
        user_agent: request.user_agent.clone(),
        time,
        refuse_time: time.checked_add(wait).unwrap_or(time),
        reason: refusal.message.clone(),
        question: question.text.clone(),
        action: question.action.as_str().into(),
        needs: question.grants.iter().map(Into::into).collect(),
    };
    if let Ok(Err(error)) = tokio::task::spawn_blocking(move || pending.add_to(&store)).await {
        tracing::warn!(error = format!("{error:#}"), "a refused request cannot be kept for approval");
    }
}

/// In the store, where `allow --list` shows it and an outer `run` finds it.
async fn grant(cx: &Exchange, command: u128, question: &Question) -> Result<(), crate::store::Error> {
    let of = |grant: &Grant| Grant { by: login_name(), action: Some(question.action), ..grant.clone() };
    cx.cluster.grants.add_used(question.grants.iter().map(of).collect(), GRANT_LASTS, command).await
}
