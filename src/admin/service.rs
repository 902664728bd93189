//! The admin API's methods.

use std::pin::Pin;
use std::sync::Arc;

use tokio_stream::wrappers::errors::BroadcastStreamRecvError;
use tokio_stream::wrappers::{BroadcastStream, WatchStream};
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Request, Response, Status};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

use super::pb::admin_service_server::AdminService;
use super::{explain, grants, pb, policy_message, status, wire};
use crate::policy::read::Invalid;
use crate::policy::rules::resource_name::needs_discovery;
use crate::policy::rules::scope::{Scope, Subject};
use crate::policy::rules::units::Period;
use crate::policy::{Defaults, Policy, diff};
use crate::proxy::state::policies::{Update, UpdateError};
use crate::proxy::{Cluster, Context, ProxyState};
use crate::telemetry::activity::Event;

pub struct Admin {
    pub shared: Arc<ProxyState>,
    /// Reports on stored files that were set aside.
    pub damaged: Vec<String>,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl Admin {
    /// An empty name is the current context.
    fn context(&self, name: &str) -> Result<&Context, Status> {
        Ok(self.shared.contexts.named(name).map_err(|error| Status::not_found(error.to_string()))?)
    }

    fn cluster(&self, context: &str) -> Result<Arc<Cluster>, Status> {
        let opened = self.shared.contexts.open(self.context(context)?);
        opened.map_err(|error| Status::failed_precondition(format!("{error:#}")))
    }

    fn check_is_not_locked(&self) -> Result<(), Status> {
        if self.shared.is_locked { Err(Status::permission_denied("this proxy is locked")) } else { Ok(()) }
    }

    /// Runs work that waits for the disk on another thread, so that it does not hold up proxied requests.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ProxyState) -> Result<T, UpdateError> + Send + 'static,
    ) -> Result<T, Status> {
        let shared = self.shared.clone();
        let done = tokio::task::spawn_blocking(move || work(&shared)).await;
        done.map_err(|error| Status::internal(error.to_string()))?.map_err(|error| match error {
            UpdateError::Stale(_) => Status::aborted(error.to_string()),
            UpdateError::Invalid(invalid) => invalid.into(),
            UpdateError::Storage(_) => Status::internal(error.to_string()),
        })
    }
}

impl From<Invalid> for Status {
    fn from(invalid: Invalid) -> Self {
        let violations: Vec<_> = invalid
            .0
            .iter()
            .map(|violation| FieldViolation::new(&violation.path, &violation.message))
            .collect();
        Self::with_error_details(
            Code::InvalidArgument,
            invalid.to_string(),
            ErrorDetails::with_bad_request(violations),
        )
    }
}

fn is_whole_policy(mask: &[String]) -> bool {
    mask.is_empty() || mask == ["*"]
}

/// The policy after an update: `given` whole, or `current` with the keys in `mask` taken from `given`.
fn edited(
    defaults: Defaults,
    current: &Policy,
    given: Option<&pb::Policy>,
    mask: &[String],
) -> Result<Policy, Invalid> {
    if given.is_none() && mask.is_empty() {
        return Err(Invalid::at(
            "policy",
            None,
            "it is required; ResetPolicy returns to the file or the default",
        ));
    }
    let given = policy_message::to_document(&given.cloned().unwrap_or_default());
    if is_whole_policy(mask) {
        return defaults.read_json(&given);
    }
    let mut merged = current.to_json();
    for path in mask {
        diff::copy_key(&camel_case(path), &given, &mut merged)
            .map_err(|message| Invalid::at("update_mask", None, message))?;
    }
    defaults.read_json(&merged)
}

/// A field mask names fields in snake_case, and a policy's keys are in camelCase.
fn camel_case(path: &str) -> String {
    let capitalized = |word: &str| {
        word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
    };
    path.split('_')
        .enumerate()
        .map(|(index, word)| if index == 0 { word.into() } else { capitalized(word) })
        .collect()
}

fn event_message(Event { time, decision, request }: Event) -> pb::WatchDecisionsResponse {
    let target = request.info.resource().unwrap_or_default();
    pb::WatchDecisionsResponse {
        decision: Some(wire::decision(&decision)),
        time: Some(wire::timestamp(time)),
        verb: request.info.verb.as_str().into(),
        namespace: target.namespace.into(),
        object: target.to_string(),
        user_agent: request.user_agent.clone(),
        status: request.status.map_or(0, i32::from),
        audit_id: request.audit_id.clone(),
        trace_id: request.trace_id.clone(),
        lost: 0,
        dry_run: request.dry_run,
        impersonated_user: request.impersonated_user.clone(),
        context: request.context.to_string(),
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    type WatchPolicyStream = Replies<pb::WatchPolicyResponse>;
    type WatchDecisionsStream = Replies<pb::WatchDecisionsResponse>;

    async fn get_policy(&self, _: Request<pb::GetPolicyRequest>) -> Reply<pb::GetPolicyResponse> {
        Ok(pb::GetPolicyResponse { effective: wire::effective(&self.shared.policies.current()) }.into())
    }

    async fn watch_policy(&self, _: Request<pb::WatchPolicyRequest>) -> Reply<Self::WatchPolicyStream> {
        let policies = WatchStream::new(self.shared.policies.subscribe());
        Ok(Response::new(Box::pin(
            policies.map(|snapshot| Ok(pb::WatchPolicyResponse { effective: wire::effective(&snapshot) })),
        )))
    }

    async fn update_policy(
        &self,
        request: Request<pb::UpdatePolicyRequest>,
    ) -> Reply<pb::UpdatePolicyResponse> {
        let pb::UpdatePolicyRequest { policy, etag, update_mask, validate_only, ttl } = request.into_inner();
        if !validate_only {
            self.check_is_not_locked()?;
        }
        let ttl = wire::duration_text(ttl).map(|text| text.parse().and_then(Period::above_zero)).transpose();
        let ttl = ttl.map_err(|message| Invalid::at("ttl", None, message))?.map(|period| period.0);
        let mask = update_mask.unwrap_or_default().paths;
        let update = Update { etag, validate_only, ttl, is_partial: !is_whole_policy(&mask) };
        let (snapshot, changes) = self
            .blocking(move |shared| {
                shared.policies.update(&update, |current| {
                    edited(shared.policies.defaults, current, policy.as_ref(), &mask)
                })
            })
            .await?;
        Ok(pb::UpdatePolicyResponse {
            effective: wire::effective(&snapshot),
            changes: wire::changes(changes),
        }
        .into())
    }

    async fn reset_policy(&self, request: Request<pb::ResetPolicyRequest>) -> Reply<pb::ResetPolicyResponse> {
        self.check_is_not_locked()?;
        let (snapshot, changes) =
            self.blocking(|shared| shared.policies.reset(request.into_inner().etag)).await?;
        Ok(pb::ResetPolicyResponse { effective: wire::effective(&snapshot), changes: wire::changes(changes) }
            .into())
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Reply<pb::ExplainResponse> {
        let cluster = self.cluster(&request.get_ref().context)?;
        Ok(explain::explain(&self.shared, &cluster, request.into_inner()).await?.into())
    }

    async fn watch_decisions(
        &self,
        request: Request<pb::WatchDecisionsRequest>,
    ) -> Reply<Self::WatchDecisionsStream> {
        let pb::WatchDecisionsRequest { rules, outcomes, selector } = request.into_inner();
        let scope = Scope { r#match: selector.into_iter().map(Into::into).collect(), except: Vec::new() };
        let mut entries = scope.r#match.iter().flat_map(|selector| &selector.resources);
        // Only discovery can tell what some resource names mean. Requests look the types up while this value lives.
        let interest =
            entries.any(|entry| needs_discovery(entry)).then(|| self.shared.contexts.interests.add());
        let wanted = move |Event { decision, request, .. }: &Event| {
            // Naming it moves it into the closure, so that it lives as long as the stream.
            let _held_by_the_stream = &interest;
            (rules.is_empty() || rules.contains(&wire::rule_number(decision.rule)))
                && (outcomes.is_empty() || outcomes.contains(&wire::number(decision.outcome)))
                && scope.contains(Subject {
                    target: request.info.resource().unwrap_or_default(),
                    user_agent: &request.user_agent,
                    contexts: &[request.context.to_string()],
                    types: request.types.as_deref(),
                    ..Subject::default()
                })
        };
        let events =
            BroadcastStream::new(self.shared.telemetry.activity.subscribe()).filter_map(move |event| {
                match event {
                    Ok(event) => wanted(&event).then(|| Ok(event_message(event))),
                    Err(BroadcastStreamRecvError::Lagged(lost)) => {
                        Some(Ok(pb::WatchDecisionsResponse { lost, ..Default::default() }))
                    }
                }
            });
        Ok(Response::new(Box::pin(events)))
    }

    async fn get_status(&self, request: Request<pb::GetStatusRequest>) -> Reply<pb::GetStatusResponse> {
        let status = status::of(&self.shared, self.context(&request.get_ref().context)?).await;
        let start_time = Some(wire::timestamp(self.shared.started));
        let damaged_files = [&self.damaged[..], &status.damaged_files].concat();
        Ok(pb::GetStatusResponse { start_time, damaged_files, ..status }.into())
    }

    async fn get_report(&self, request: Request<pb::GetReportRequest>) -> Reply<pb::GetReportResponse> {
        let named = Some(request.get_ref().context.as_str()).filter(|name| !name.is_empty());
        let context = named.map(|name| self.context(name)).transpose()?;
        Ok(Response::new(self.shared.telemetry.report.report(context.map(Context::name)).into()))
    }

    async fn get_roles(&self, request: Request<pb::GetRolesRequest>) -> Reply<pb::GetRolesResponse> {
        let context = self.context(&request.get_ref().context)?;
        Ok(Response::new(self.shared.telemetry.report.needed(context.name()).into()))
    }

    async fn flush_cache(&self, request: Request<pb::FlushCacheRequest>) -> Reply<pb::FlushCacheResponse> {
        let clusters = match request.get_ref().context.as_str() {
            "" => self.shared.contexts.clusters(),
            context => vec![self.cluster(context)?],
        };
        let mut flushed = pb::FlushCacheResponse::default();
        for held in clusters.iter().map(|cluster| cluster.cache.flush()) {
            flushed.entries += held.entries as u64;
            flushed.bytes += held.bytes as u64;
        }
        tracing::info!(entries = flushed.entries, "cache flushed over the API");
        Ok(flushed.into())
    }

    async fn reset_budget(&self, request: Request<pb::ResetBudgetRequest>) -> Reply<pb::ResetBudgetResponse> {
        self.check_is_not_locked()?;
        let pb::ResetBudgetRequest { name, context } = request.into_inner();
        let (cluster, snapshot) = (self.cluster(&context)?, self.shared.policies.current());
        let limits = &snapshot.policy.rules.delete_budget.settings.limits;
        let Some(limit) = limits.iter().find(|limit| limit.name == name) else {
            let names: Vec<_> = limits.iter().map(|limit| &limit.name).collect();
            return Err(Status::not_found(format!("the policy has no limit {name:?}; it has {names:?}")));
        };
        tracing::info!(limit = name, context = cluster.context(), "budget reset over the API");
        let was_latched = cluster
            .budget
            .reset(limit)
            .await
            .map_err(|error| Status::internal(format!("{name} was not reset: {error}")))?;
        Ok(pb::ResetBudgetResponse { was_latched }.into())
    }

    async fn allow(&self, request: Request<pb::AllowRequest>) -> Reply<pb::AllowResponse> {
        self.check_is_not_locked()?;
        let (cluster, snapshot) = (self.cluster(&request.get_ref().context)?, self.shared.policies.current());
        Ok(pb::AllowResponse {
            grant: Some(grants::allow(&cluster, &snapshot.policy, request.into_inner()).await?),
        }
        .into())
    }

    async fn list_grants(&self, request: Request<pb::ListGrantsRequest>) -> Reply<pb::ListGrantsResponse> {
        let found = self.cluster(&request.get_ref().context)?.grants.list(true).await;
        let found = found.map_err(|error| Status::internal(error.to_string()))?;
        Ok(pb::ListGrantsResponse { grants: found.into_iter().map(grants::message).collect() }.into())
    }

    async fn revoke_grant(&self, request: Request<pb::RevokeGrantRequest>) -> Reply<pb::RevokeGrantResponse> {
        let pb::RevokeGrantRequest { context, id } = request.into_inner();
        let revoked = self.cluster(&context)?.grants.revoke(id).await;
        let was_in_force = revoked.map_err(|error| Status::internal(error.to_string()))?;
        Ok(pb::RevokeGrantResponse { was_in_force }.into())
    }
}
