//! The admin API for the command line. Answers come back as the JSON that `-o json` prints.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::Engine;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_stream::{Stream, StreamExt};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Request, Status};

use super::endpoint::{Endpoint, read_token, with_short_path};
use super::pb::admin_service_client::AdminServiceClient;
use super::{grants, pb, policy_message, wire};
use crate::policy::store::{Origin, Update};
use crate::policy::{Policy, read};
use crate::rules::decision::{Mode, Outcome};
use crate::rules::facts::Grant;
use crate::rules::scope::Selector;
use crate::rules::units::Period;

#[derive(Clone)]
struct Token(Option<String>);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = self.0.as_ref().and_then(|token| format!("Bearer {token}").parse().ok()) {
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

/// A connection to a proxy, and the context that its calls are about.
pub struct Client {
    api: AdminServiceClient<InterceptedService<Channel, Token>>,
    /// Empty for the proxy's current one.
    pub context: String,
}

/// Nothing took the connection.
#[derive(Debug, thiserror::Error)]
#[error("no proxy answers at {endpoint} ({cause}); start one with `kubepawl serve`, or pass its --state-dir")]
pub struct NoProxy {
    endpoint: Endpoint,
    cause: String,
}

/// The proxy has no credentials to find an object with.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NeedsUid(String);

/// The proxy lifts nothing.
#[derive(Debug, thiserror::Error)]
#[error("this proxy is locked")]
pub struct Locked;

/// A request to explain, and the facts to assume.
pub struct Trial {
    pub method: String,
    pub url: String,
    pub content_type: String,
    pub body: Vec<u8>,
    pub user_agent: String,
    pub kubectl_command: String,
    pub uid: String,
    pub pod_overdue: Option<Period>,
    pub pod_stopped: bool,
    pub policy: Option<Policy>,
}

fn answer<T>(result: Result<tonic::Response<T>, Status>) -> anyhow::Result<T> {
    result.map(tonic::Response::into_inner).map_err(|status| match status.code() {
        Code::PermissionDenied => Locked.into(),
        _ => anyhow!("{}", status.message()),
    })
}

impl Client {
    pub async fn connect(
        endpoint: &Endpoint,
        token_file: Option<PathBuf>,
        ca_file: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let token = Token(token_file.as_deref().map(read_token).transpose()?);
        let address = if let Endpoint::Tcp(address) = endpoint { address } else { "localhost" };
        let scheme = if ca_file.is_some() { "https" } else { "http" };
        let mut channel = Channel::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(20));
        if let Some(file) = ca_file {
            let pem = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            channel =
                channel.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))?;
        }
        let connected = match endpoint.clone() {
            Endpoint::Tcp(_) => channel.connect().await,
            Endpoint::Unix(path) => {
                let connect = move |_| {
                    let stream = with_short_path(&path, |path| std::os::unix::net::UnixStream::connect(path));
                    let stream = stream.and_then(|stream| {
                        stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream))
                    });
                    std::future::ready(stream.map(TokioIo::new))
                };
                channel.connect_with_connector(tower::service_fn(connect)).await
            }
        };
        let channel = connected.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            NoProxy { endpoint: endpoint.clone(), cause }
        })?;
        Ok(Self { api: AdminServiceClient::with_interceptor(channel, token), context: String::new() })
    }

    pub async fn policy(&mut self) -> anyhow::Result<(Policy, Value)> {
        let effective =
            answer(self.api.get_policy(pb::GetPolicyRequest {}).await)?.effective.unwrap_or_default();
        Ok((
            read::from_stored_json(&policy_message::to_document(
                &effective.policy.clone().unwrap_or_default(),
            ))?,
            provenance(Some(effective)),
        ))
    }

    /// Changes only `keys`, or the whole policy if there are none.
    pub async fn apply(
        &mut self,
        policy: &Policy,
        keys: Vec<String>,
        Update { etag, validate_only, ttl, .. }: Update,
    ) -> anyhow::Result<Value> {
        let (policy, ttl) =
            (Some(policy_message::from_policy(policy)), ttl.map(Period).and_then(wire::duration));
        let done = answer(
            self.api
                .update_policy(pb::UpdatePolicyRequest {
                    policy,
                    etag,
                    update_mask: Some(prost_types::FieldMask { paths: keys }),
                    validate_only,
                    ttl,
                })
                .await,
        )?;
        Ok(changed(done.effective, &done.changes))
    }

    pub async fn reset(&mut self) -> anyhow::Result<Value> {
        let done = answer(self.api.reset_policy(pb::ResetPolicyRequest::default()).await)?;
        Ok(changed(done.effective, &done.changes))
    }

    pub async fn flush_cache(&mut self, context: String) -> anyhow::Result<Value> {
        let held = answer(self.api.flush_cache(pb::FlushCacheRequest { context }).await)?;
        Ok(json!({"entries": held.entries, "bytes": held.bytes}))
    }

    pub async fn reset_budget(&mut self, name: &str) -> anyhow::Result<Value> {
        let done = answer(
            self.api
                .reset_budget(pb::ResetBudgetRequest { name: name.into(), context: self.context.clone() })
                .await,
        )?;
        Ok(json!({"name": name, "wasLatched": done.was_latched}))
    }

    pub async fn allow(&mut self, grant: &Grant, length: Period) -> anyhow::Result<Grant> {
        let Grant { guard, uid, object, namespace, by, .. } = grant.clone();
        let (context, ttl) = (self.context.clone(), wire::duration(length));
        match self.api.allow(pb::AllowRequest { context, guard, object, namespace, uid, by, ttl }).await {
            Err(status) if status.code() == Code::FailedPrecondition => {
                Err(NeedsUid(status.message().into()).into())
            }
            other => Ok(grants::from_message(answer(other)?.grant.unwrap_or_default())),
        }
    }

    pub async fn grants(&mut self) -> anyhow::Result<Vec<Grant>> {
        let found =
            answer(self.api.list_grants(pb::ListGrantsRequest { context: self.context.clone() }).await)?;
        Ok(found.grants.into_iter().map(grants::from_message).collect())
    }

    pub async fn revoke_grant(&mut self, id: i64) -> anyhow::Result<bool> {
        Ok(answer(self.api.revoke_grant(pb::RevokeGrantRequest { context: self.context.clone(), id }).await)?
            .was_in_force)
    }

    pub async fn status(&mut self) -> anyhow::Result<Value> {
        let status =
            answer(self.api.get_status(pb::GetStatusRequest { context: self.context.clone() }).await)?;
        let (upstream, cache) = (status.upstream.unwrap_or_default(), status.cache.unwrap_or_default());
        let rules = status.rules.iter().map(|rule| {
            json!({
                "rule": wire::rule_name(rule.rule), "mode": wire::spelling::<Mode>(rule.mode),
                "changed": rule.changed, "wouldChange": rule.would_change, "refused": rule.refused,
                "wouldRefuse": rule.would_refuse, "noted": rule.noted, "passed": rule.passed,
            })
        });
        let limit = |l: &pb::LimitStatus| json!({"name": l.name, "used": l.used, "max": l.max, "per": wire::duration_text(l.per), "latched": l.latched});
        Ok(json!({
            "running": true,
            "version": status.version,
            "startTime": time(status.start_time),
            "url": status.url,
            "upstream": {"server": upstream.server, "context": upstream.context, "healthy": upstream.healthy, "error": upstream.error},
            "contexts": status.contexts.iter().map(|c| json!({"name": c.name, "cluster": c.cluster, "url": c.url, "open": c.open})).collect::<Value>(),
            "contextsAroundProxy": status.contexts_around_proxy,
            "grants": status.grants.into_iter().map(grants::from_message).collect::<Vec<_>>(),
            "held": status.held.iter().map(held).collect::<Value>(),
            "readOnly": status.read_only,
            "locked": status.locked,
            "requests": status.requests,
            "openWatches": status.open_watches,
            "policy": provenance(status.effective),
            "policyFileError": status.policy_file_error,
            "policyWarnings": status.policy_warnings,
            "damagedFiles": status.damaged_files,
            "rules": rules.collect::<Value>(),
            "cache": {"entries": cache.entries, "bytes": cache.bytes, "hits": cache.hits, "misses": cache.misses, "hitRate": cache.hit_rate},
            "limits": status.limits.iter().map(limit).collect::<Value>(),
            "budgetError": status.budget_error,
            "pins": status.pins.iter().map(|pin| json!({"source": pin.source, "sent": pin.sent, "conflicts": pin.conflicts})).collect::<Value>(),
            "rememberedUids": status.remembered_uids,
            "unreadableAnswers": status.unreadable_answers,
            "spansDropped": status.spans_dropped,
        }))
    }

    pub async fn explain(&mut self, trial: Trial) -> anyhow::Result<Value> {
        let Trial {
            method,
            url,
            content_type,
            body,
            user_agent,
            kubectl_command,
            uid,
            pod_overdue,
            pod_stopped,
            policy,
        } = trial;
        let overdue = pod_overdue.or(pod_stopped.then(Period::default)).and_then(wire::duration);
        let request = pb::ExplainRequest {
            request: Some(pb::HttpRequest { method, url, content_type, body, user_agent, kubectl_command }),
            facts: Some(pb::Facts {
                uid,
                pod: Some(pb::PodFacts { overdue, stopped: pod_stopped }),
                ..Default::default()
            }),
            policy: policy.as_ref().map(policy_message::from_policy),
            context: self.context.clone(),
        };
        let result = answer(self.api.explain(request).await)?;
        let sent = result.request.map(|sent| {
            let (key, body) = match String::from_utf8(sent.body) {
                Ok(text) if !text.contains('\0') => ("body", text),
                other => (
                    "bodyBase64",
                    base64::engine::general_purpose::STANDARD
                        .encode(other.map_or_else(|e| e.into_bytes(), String::into_bytes)),
                ),
            };
            json!({"method": sent.method, "url": sent.url, "contentType": sent.content_type, key: body})
        });
        let refusal = result.refusal.map(|refusal| json!({"code": refusal.code, "message": refusal.message}));
        Ok(
            json!({"decisions": result.decisions.iter().map(decision).collect::<Value>(), "request": sent, "refusal": refusal}),
        )
    }

    pub async fn decisions(
        &mut self,
        rules: &[&str],
        outcomes: &[Outcome],
        selector: Selector,
    ) -> anyhow::Result<impl Stream<Item = anyhow::Result<Value>>> {
        let (rules, outcomes) = (
            rules.iter().copied().map(wire::rule_number).collect(),
            outcomes.iter().copied().map(wire::number).collect(),
        );
        let events = answer(
            self.api
                .watch_decisions(pb::WatchDecisionsRequest {
                    rules,
                    outcomes,
                    selector: Some(selector.into()),
                })
                .await,
        )?;
        Ok(events.map(|event| {
            let event = event.map_err(|_| anyhow!("the proxy has gone"))?;
            let Some(made) = &event.decision else { return Ok(json!({"lost": event.lost})) };
            Ok(json!({
                "time": time(event.time), "verb": event.verb, "namespace": event.namespace, "object": event.object,
                "decision": decision(made), "status": event.status, "userAgent": event.user_agent,
                "auditId": event.audit_id, "traceId": event.trace_id,
                "dryRun": event.dry_run, "impersonatedUser": event.impersonated_user, "context": event.context,
            }))
        }))
    }
}

fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    Some(jiff::Timestamp::from_second(time?.seconds).ok()?.to_string())
}

fn held(request: &pb::HeldRequest) -> Value {
    json!({
        "context": request.context, "verb": request.verb, "object": request.object, "namespace": request.namespace,
        "userAgent": request.user_agent, "reason": request.reason, "expireTime": time(request.expire_time),
    })
}

fn provenance(effective: Option<pb::EffectivePolicy>) -> Value {
    let pb::EffectivePolicy { etag, source, expire_time, mode_override, .. } = effective.unwrap_or_default();
    json!({"source": wire::spelling::<Origin>(source), "etag": etag, "expireTime": time(expire_time), "modeOverride": wire::spelling::<Mode>(mode_override)})
}

fn changed(effective: Option<pb::EffectivePolicy>, changes: &[pb::PolicyChange]) -> Value {
    let changes: Value = changes
        .iter()
        .map(|change| json!({"path": change.path, "before": change.before, "after": change.after}))
        .collect();
    json!({"policy": provenance(effective), "changes": changes})
}

fn decision(made: &pb::Decision) -> Value {
    json!({
        "rule": wire::rule_name(made.rule), "mode": wire::spelling::<Mode>(made.mode),
        "outcome": wire::spelling::<Outcome>(made.outcome),
        "before": made.before, "after": made.after, "reason": made.reason, "warning": made.warning,
    })
}
