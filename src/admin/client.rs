//! The admin API for the command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_stream::{Stream, StreamExt};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Request, Status};

use super::answers::{Applied, Explanation, Flushed, Provenance, Reset, Tailed};
use super::endpoint::{Endpoint, connect_unix, read_token};
use super::pb::admin_service_client::AdminServiceClient;
use super::{grants, pb, policy_message, status_answer, wire};
use crate::policy::read::Stated;
use crate::policy::rules::decision::Outcome;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::scope::Selector;
use crate::policy::rules::units::Period;
use crate::policy::{Defaults, Policy};
use crate::proxy::state::policies::Update;
use crate::telemetry::report::finding::Report;
use crate::telemetry::report::role::Needed;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// Load balancers cut a connection that is idle for a minute, and a node that has died says nothing.
const PING_INTERVAL: Duration = Duration::from_secs(20);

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
#[derive(Clone)]
pub struct Client {
    api: AdminServiceClient<InterceptedService<Channel, Token>>,
    /// Empty for the proxy's current one.
    pub context: String,
}

/// No proxy listens at the endpoint.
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

/// The proxy runs with `--locked`, so it refuses to change its policy, reset a budget or make a grant.
#[derive(Debug, thiserror::Error)]
#[error("this proxy is locked")]
pub struct Locked;

/// The proxy's policy has no limit of that name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchLimit(String);

/// A request to explain, and the facts to assume.
pub struct RequestToExplain {
    pub method: String,
    pub url: String,
    pub content_type: String,
    pub body: Vec<u8>,
    pub user_agent: String,
    pub kubectl_command: String,
    pub uid: String,
    pub pod_overdue: Option<Period>,
    pub pod_stopped: bool,
    pub policy: Option<Stated>,
}

/// A call's message, or its error. The service uses `PermissionDenied` only to say that it is locked.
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
        // tonic needs a URL even for a Unix socket, where the connector below ignores it.
        let address = if let Endpoint::Tcp(address) = endpoint { address } else { "localhost" };
        let scheme = if ca_file.is_some() { "https" } else { "http" };
        let mut channel = Channel::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(Duration::from_secs(5))
            .timeout(CALL_TIMEOUT);
        if let Some(file) = ca_file {
            let pem = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            channel =
                channel.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))?;
        }
        let connected = match endpoint.clone() {
            Endpoint::Tcp(_) => channel.connect().await,
            Endpoint::Unix(path) => {
                let connect = move |_| std::future::ready(connect_unix(&path).map(TokioIo::new));
                channel.connect_with_connector(tower::service_fn(connect)).await
            }
        };
        let channel = connected.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            NoProxy { endpoint: endpoint.clone(), cause }
        })?;
        Ok(Self { api: AdminServiceClient::with_interceptor(channel, token), context: String::new() })
    }

    /// On a connection that is open already. It is not made again if it breaks.
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> anyhow::Result<Self> {
        let mut stream = Some(TokioIo::new(stream));
        let once =
            tower::service_fn(move |_| std::future::ready(stream.take().ok_or("the connection has broken")));
        let channel = Channel::from_static("http://localhost")
            .timeout(CALL_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL);
        let channel = channel.connect_with_connector(once).await?;
        Ok(Self { api: AdminServiceClient::with_interceptor(channel, Token(None)), context: String::new() })
    }

    pub async fn policy(&mut self) -> anyhow::Result<(Policy, Provenance)> {
        let effective =
            answer(self.api.get_policy(pb::GetPolicyRequest {}).await)?.effective.unwrap_or_default();
        Ok((
            Defaults::Sidecar.read_stored_json(&policy_message::to_document(
                &effective.policy.clone().unwrap_or_default(),
            ))?,
            effective.into(),
        ))
    }

    /// Unless it is partial, the keys that are not stated return to the proxy's defaults.
    pub async fn apply(
        &mut self,
        stated: &Stated,
        Update { etag, validate_only, ttl, is_partial }: Update,
    ) -> anyhow::Result<Applied> {
        let keys = if is_partial { stated.keys.clone() } else { Vec::new() };
        let (policy, ttl) = (
            Some(policy_message::from_document(&stated.to_json())),
            ttl.map(Period).and_then(wire::duration),
        );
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
        Ok(Applied::new(done.effective, done.changes))
    }

    pub async fn reset(&mut self) -> anyhow::Result<Applied> {
        let done = answer(self.api.reset_policy(pb::ResetPolicyRequest::default()).await)?;
        Ok(Applied::new(done.effective, done.changes))
    }

    pub async fn flush_cache(&mut self, context: String) -> anyhow::Result<Flushed> {
        Ok(answer(self.api.flush_cache(pb::FlushCacheRequest { context }).await)?.into())
    }

    pub async fn reset_budget(&mut self, name: &str) -> anyhow::Result<Reset> {
        let request = pb::ResetBudgetRequest { name: name.into(), context: self.context.clone() };
        match self.api.reset_budget(request).await {
            Err(status) if status.code() == Code::NotFound => {
                Err(NoSuchLimit(status.message().into()).into())
            }
            other => Ok(Reset { name: name.into(), was_latched: answer(other)?.was_latched }),
        }
    }

    pub async fn allow(&mut self, grant: &Grant, length: Option<Period>) -> anyhow::Result<Grant> {
        let Grant { guard, uid, object, namespace, by, .. } = grant.clone();
        let (context, ttl) = (self.context.clone(), length.and_then(wire::duration));
        let action = grants::message(grant.clone()).action;
        match self
            .api
            .allow(pb::AllowRequest { context, guard, object, namespace, uid, by, ttl, action })
            .await
        {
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

    pub async fn status(&mut self) -> anyhow::Result<status_answer::Status> {
        Ok(answer(self.api.get_status(pb::GetStatusRequest { context: self.context.clone() }).await)?.into())
    }

    /// Of every context, if this one is empty.
    pub async fn report(&mut self, context: String) -> anyhow::Result<Report> {
        answer(self.api.get_report(pb::GetReportRequest { context }).await)?.try_into()
    }

    pub async fn roles(&mut self) -> anyhow::Result<Needed> {
        Ok(answer(self.api.get_roles(pb::GetRolesRequest { context: self.context.clone() }).await)?.into())
    }

    pub async fn explain(&mut self, given: RequestToExplain) -> anyhow::Result<Explanation> {
        let RequestToExplain {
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
        } = given;
        let overdue = pod_overdue.or(pod_stopped.then(Period::default)).and_then(wire::duration);
        let request = pb::ExplainRequest {
            request: Some(pb::HttpRequest { method, url, content_type, body, user_agent, kubectl_command }),
            facts: Some(pb::Facts {
                uid,
                pod: Some(pb::PodFacts { overdue, stopped: pod_stopped }),
                ..Default::default()
            }),
            policy: policy.as_ref().map(|stated| policy_message::from_document(&stated.to_json())),
            context: self.context.clone(),
        };
        Ok(answer(self.api.explain(request).await)?.into())
    }

    pub async fn decisions(
        &mut self,
        rules: &[&str],
        outcomes: &[Outcome],
        selector: Selector,
    ) -> anyhow::Result<impl Stream<Item = anyhow::Result<Tailed>>> {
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
        Ok(events.map(|event| event.map(Tailed::from).map_err(|_| anyhow!("the proxy has gone"))))
    }
}
