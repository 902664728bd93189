//! A grant is used once: it is spent before its request is sent, and given back if that did nothing.

use http::StatusCode;

use crate::k8s::caller::COMMAND;
use crate::k8s::status::Status;
use crate::policy::rules::against::Against;
use crate::policy::rules::decision::Mode;
use crate::policy::rules::facts::Facts;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::request::Request;
use crate::proxy::exchange::Exchange;

/// The grants that one request has spent.
pub struct Spending {
    /// What the request is part of. A grant serves all of the command that first uses it.
    pub command: u128,
    /// As they were before they were spent, so that they can be given back.
    spent: Vec<Grant>,
}

impl Spending {
    /// A request that is part of no known command stands alone.
    pub fn new(cx: &Exchange, request: &mut Request) -> Self {
        let command = cx.command(&request.parts.headers).unwrap_or_else(|| fastrand::u128(..));
        request.parts.headers.remove(COMMAND);
        Self { command, spent: Vec::new() }
    }

    /// Spends the single-use grants that let the request through. False if another command has spent one first.
    pub async fn spend(&mut self, cx: &Exchange, request: &Request, facts: &Facts) -> Result<bool, Status> {
        let protect = &cx.policy().rules.protect;
        if protect.mode != Mode::Enforce || !facts.grants.iter().any(|grant| grant.single_use && !grant.used)
        {
            return Ok(true);
        }
        let (action, grants) = protect.settings.grants_needed(request, facts);
        let unused: Vec<_> = grants.into_iter().filter(|it| it.single_use && !it.used).collect();
        let ids: Vec<_> = unused.iter().map(|it| it.id).collect();
        if ids.is_empty() {
            return Ok(true);
        }
        let is_spent = cx.cluster.grants.spend(ids, action, self.command).await.map_err(|error| {
            Status::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the use of its grant cannot be recorded: {error}"),
            )
        })?;
        self.spent.extend(unused.into_iter().filter(|_| is_spent).cloned());
        Ok(is_spent)
    }

    /// In a `run` inside another, both proxies judge the request, and one grant must serve for both.
    pub fn tell_outer_proxy(&self, cx: &Exchange, request: &mut Request) {
        if cx.cluster.upstream.target.server_behind_proxy().is_some() {
            request.parts.headers.extend(self.command.to_string().parse().map(|id| (COMMAND, id)));
        }
    }

    /// Gives back its grants to read too: a command whose write is refused will read again when it is retried.
    pub fn add_reads(&mut self, facts: &Facts) {
        let reads = facts.grants.iter().filter(|grant| grant.used && grant.action == Some(Against::Read));
        self.spent.extend(reads.cloned());
    }

    pub async fn give_back(self, cx: &Exchange) {
        if !self.spent.is_empty()
            && let Err(error) = cx.cluster.grants.give_back(self.spent).await
        {
            tracing::error!(error = error.to_string(), "a grant stays used, though its request did nothing");
        }
    }
}
