//! The credentials in use, renewed when a file changes or a plugin's answer expires.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::dial::Dialer;
use super::exec::{self, Credential};
use super::kubeconfig::Source;
use super::target::{Target, User};
use crate::rules::settings::spelled;

/// How often, at most, the files are looked at.
const RECHECK: Duration = Duration::from_secs(1);

spelled!(Credentials {
    /// Callers present the proxy's token, and the proxy uses the upstream credentials.
    Proxy = "proxy",
    /// Callers' own Authorization passes through, and the proxy adds nothing.
    Client = "client",
});

pub struct Session {
    pub authorization: Option<HeaderValue>,
    pub impersonation: HeaderMap,
    /// Stays the same while TLS settings do, so a new token keeps the connections.
    pub dialer: Arc<Dialer>,
    target: Target,
    /// `None` until a plugin, if there is one, has run.
    plugin: Option<Arc<Credential>>,
    checked: Instant,
    stamps: Vec<Option<[i64; 4]>>,
}

pub struct Sessions {
    source: Source,
    credentials: Credentials,
    current: ArcSwap<Session>,
    /// Held while renewing, with the last failure and when it came, for those who waited on it.
    renewal: Mutex<Option<(Instant, String)>>,
}

impl Sessions {
    pub fn new(mut source: Source, target: &Target, credentials: Credentials) -> anyhow::Result<Self> {
        // `kubectl config use-context` must not move a running proxy to another cluster.
        if let Source::Kubeconfig { context, .. } = &mut source {
            *context = Some(target.context.clone());
        }
        let session = Session::new(only_for(credentials, target.clone()), None, None)?;
        Ok(Self { source, credentials, current: ArcSwap::from_pointee(session), renewal: Mutex::default() })
    }

    /// The session, if it needs no renewing.
    pub fn fresh(&self) -> Option<Arc<Session>> {
        Some(self.current.load_full())
            .filter(|session| session.checked.elapsed() < RECHECK && !session.needs_plugin())
    }

    /// `rejected` is a session that the apiserver has answered with 401.
    pub async fn renew(self: &Arc<Self>, rejected: Option<Arc<Session>>) -> Result<Arc<Session>, String> {
        let (this, asked) = (self.clone(), Instant::now());
        // In a task of its own, so that a caller who hangs up does not kill a plugin in mid-login.
        let renewal = tokio::spawn(async move {
            let mut failure = this.renewal.lock().await;
            if let Some((_, message)) = failure.as_ref().filter(|(at, _)| *at > asked) {
                return Err(message.clone());
            }
            let session = this.next(rejected).await.map_err(|error| format!("{error:#}"));
            *failure = session.as_ref().err().map(|message| (Instant::now(), message.clone()));
            session.map(Arc::new).inspect(|session| this.current.store(session.clone()))
        });
        renewal.await.map_err(|error| error.to_string())?
    }

    async fn next(&self, rejected: Option<Arc<Session>>) -> anyhow::Result<Session> {
        let old = self.current.load_full();
        let stamps = stamps(&old.target);
        let mut target = old.target.clone();
        if stamps != old.stamps || rejected.is_some() {
            match self.reload(&old) {
                Ok(new) => target = new,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "the upstream's last good settings stay")
                }
            }
        }
        let was_rejected = rejected.is_some_and(|rejected| rejected.proves_the_same_as(&old));
        let plugin = match target.user.plugin() {
            Some(exec) if was_rejected || old.needs_plugin() || target.user.exec != old.target.user.exec => {
                Some(Arc::new(exec::run(exec, &target).await?))
            }
            Some(_) => old.plugin.clone(),
            None => None,
        };
        // The stamps from before the read, so that a write during it is noticed next time.
        Session::new(target, plugin, Some(&old)).map(|session| Session { stamps, ..session })
    }

    fn reload(&self, old: &Session) -> anyhow::Result<Target> {
        let target = only_for(self.credentials, self.source.load()?);
        ensure!(
            target.server == old.target.server,
            "the context now names {}; restart kubepawl to go there",
            target.server
        );
        // A certificate that is half written must not replace one that works.
        Session::new(target.clone(), None, Some(old)).map(|_| target)
    }
}

/// As in kubectl, an `http://` server is sent no credentials.
fn only_for(credentials: Credentials, target: Target) -> Target {
    let keeps_user = credentials == Credentials::Proxy && target.server.is_tls();
    if keeps_user { target } else { Target { user: User::default(), ..target } }
}

fn stamps(target: &Target) -> Vec<Option<[i64; 4]>> {
    let stamp = |file| {
        std::fs::metadata(file).ok().map(|m| [m.ctime(), m.ctime_nsec(), m.ino() as i64, m.len() as i64])
    };
    target.files.iter().map(stamp).collect()
}

impl User {
    /// As in kubectl, other credentials win over a plugin.
    fn plugin(&self) -> Option<&serde_json::Value> {
        self.exec
            .as_ref()
            .filter(|_| self.token.is_none() && self.basic.is_none() && self.certificate.is_none())
    }
}

impl Session {
    fn new(target: Target, plugin: Option<Arc<Credential>>, old: Option<&Self>) -> anyhow::Result<Self> {
        let user = &target.user;
        let (token, certificate) =
            plugin.as_ref().map_or((&user.token, &user.certificate), |p| (&p.token, &p.certificate));
        let bearer = token.as_ref().map(|token| format!("Bearer {token}"));
        let authorization =
            bearer.or(user.basic.as_ref().map(|basic| format!("Basic {basic}"))).map(HeaderValue::try_from);
        let authorization =
            authorization.transpose().ok().context("the token has characters that a header cannot carry")?;
        let dialer = match old.filter(|old| old.dialer.is_for(&target, certificate.as_ref())) {
            Some(old) => old.dialer.clone(),
            None => Arc::new(Dialer::new(&target, certificate.as_ref())?),
        };
        let impersonation = user.impersonation()?;
        Ok(Self {
            authorization,
            impersonation,
            dialer,
            stamps: stamps(&target),
            target,
            plugin,
            checked: Instant::now(),
        })
    }

    fn needs_plugin(&self) -> bool {
        let expired =
            |credential: &Arc<Credential>| credential.expires.is_some_and(|time| time <= Timestamp::now());
        self.target.user.plugin().is_some() && self.plugin.as_ref().is_none_or(expired)
    }

    pub fn proves_the_same_as(&self, other: &Self) -> bool {
        self.authorization == other.authorization && Arc::ptr_eq(&self.dialer, &other.dialer)
    }
}
