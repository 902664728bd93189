//! The credentials in use, renewed when a file changes or a login expires.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderValue};
use tokio::sync::{Mutex, OnceCell};

use super::background::{Background, Loan};
use super::dial::Dialer;
use super::exec::Launch;
use super::kubeconfig::Source;
use super::login::Plugin;
use super::target::{Basic, ClientCertificate, Credential, Login, Target, User};

/// How often, at most, the files are looked at.
const RECHECK: Duration = Duration::from_secs(1);

/// Whose credentials reach the apiserver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Credentials {
    /// Callers present the proxy's token, and the proxy uses the upstream credentials.
    Proxy,
    /// Callers' own Authorization passes through, and the proxy adds nothing.
    Client,
}

/// All that a request needs to be sent as the kubeconfig's user. It is replaced whole, and never changed.
pub struct Session {
    pub authorization: Option<HeaderValue>,
    /// Stays the same while TLS settings do, so a new token keeps the connections.
    pub dialer: Arc<Dialer>,
    target: Target,
    /// `None` until the user's login, if there is one, has run.
    issued: Option<Arc<Credential>>,
    checked: Instant,
    stamps: FileStamps,
}

/// The change time, inode and size of each file that a target was read from.
#[derive(PartialEq)]
struct FileStamps(Vec<Option<[i64; 4]>>);

/// The current session, and the way to the next.
pub struct Sessions {
    source: Source,
    credentials: Credentials,
    current: ArcSwap<Session>,
    /// Locked while renewing. It holds the last failure and its time, for the requests that were queued behind it.
    renewal: Mutex<Option<(Instant, String)>>,
    background: Option<&'static Background>,
    /// The login that the background process held when it was first asked.
    borrowed: OnceCell<Option<(Arc<Session>, Loan)>>,
}

impl Sessions {
    pub fn new(source: &Source, target: &Target, credentials: Credentials) -> anyhow::Result<Self> {
        // `kubectl config use-context` must not move this to another cluster.
        let source = source.for_context(&target.context);
        let session = Session::new(only_for(credentials, target.clone()), None, None)?;
        Ok(Self {
            source,
            credentials,
            current: ArcSwap::from_pointee(session),
            renewal: Mutex::default(),
            background: Background::in_use(),
            borrowed: OnceCell::new(),
        })
    }

    /// A login that the background process holds, for as long as this process has none of its own. The person may
    /// have become someone else since, so it is only for reads.
    pub async fn borrowed(&self) -> Option<Arc<Session>> {
        let (background, own) = (self.background?, self.current.load_full());
        if own.issued.is_some() {
            return None;
        }
        let borrow = async || {
            let (credential, loan) = background.borrow(own.launch()?).await?;
            let session = Session::new(own.target.clone(), Some(credential.into()), Some(&own)).ok()?;
            Some((Arc::new(session), loan))
        };
        let (session, _) = self.borrowed.get_or_init(borrow).await.as_ref()?;
        (!session.needs_login()).then(|| session.clone())
    }

    /// The session, if it needs no renewing.
    pub fn fresh(&self) -> Option<Arc<Session>> {
        Some(self.current.load_full())
            .filter(|session| session.checked.elapsed() < RECHECK && !session.needs_login())
    }

    /// The session as it is, whether or not it has logged in.
    pub fn current(&self) -> Arc<Session> {
        self.current.load_full()
    }

    /// A login changes it only if it issues a certificate.
    pub fn dialer(&self) -> Arc<Dialer> {
        self.current.load().dialer.clone()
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
        // If another request has renewed the credentials since the 401, they need no second login.
        let was_rejected = rejected.as_ref().is_some_and(|rejected| rejected.proves_the_same_as(&old));
        // Taken before the files are read, so that a write during the read is noticed next time.
        let stamps = FileStamps::of(&old.target);
        let mut target = old.target.clone();
        if stamps != old.stamps || rejected.is_some() {
            match self.reload(&old) {
                Ok(new) => target = new,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "the upstream's last good settings stay")
                }
            }
        }
        let still_serves = !was_rejected && !old.needs_login() && target.user.login == old.target.user.login;
        let issued = if still_serves {
            old.issued.clone()
        } else {
            self.log_in(&mut target, &old).await?.map(Arc::new)
        };
        Session::new(target, issued, Some(&old)).map(|session| Session { stamps, ..session })
    }

    /// Runs the user's login. If the kubeconfig drops a plugin while it runs, `target` moves on without it.
    async fn log_in(&self, target: &mut Target, old: &Session) -> anyhow::Result<Option<Credential>> {
        loop {
            *target = match &target.user.login {
                None => return Ok(None),
                Some(Login::Oidc(provider)) => return provider.credential().await.map(Some),
                Some(Login::Plugin(plugin)) => tokio::select! {
                    credential = self.run_plugin(plugin, target) => return credential.map(Some),
                    changed = self.other_login(target, old) => changed,
                },
            };
        }
    }

    async fn run_plugin(&self, plugin: &Plugin, target: &Target) -> anyhow::Result<Credential> {
        let started = jiff::Timestamp::now();
        let credential = plugin.run(target).await?;
        if let Some(background) = self.background
            && let Ok(launch) = Launch::of(plugin, target)
        {
            background.hand_over(launch, started, credential.clone()).await;
        }
        Ok(credential)
    }

    /// Ends when the files name another way to log in.
    async fn other_login(&self, target: &Target, old: &Session) -> Target {
        loop {
            tokio::time::sleep(RECHECK).await;
            if let Ok(new) = self.reload(old)
                && new.user.login != target.user.login
            {
                return new;
            }
        }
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

fn only_for(credentials: Credentials, target: Target) -> Target {
    match credentials {
        Credentials::Proxy => target,
        Credentials::Client => Target { user: User::default(), ..target },
    }
}

impl FileStamps {
    fn of(target: &Target) -> Self {
        let stamp = |file| {
            std::fs::metadata(file).ok().map(|m| [m.ctime(), m.ctime_nsec(), m.ino() as i64, m.len() as i64])
        };
        Self(target.files.iter().map(stamp).collect())
    }
}

impl Session {
    fn new(target: Target, issued: Option<Arc<Credential>>, old: Option<&Self>) -> anyhow::Result<Self> {
        let user = &target.user;
        let token = issued.as_ref().and_then(|issued| issued.token.as_ref()).or(user.token.as_ref());
        let certificate =
            issued.as_ref().and_then(|issued| issued.certificate.as_ref()).or(user.certificate.as_ref());
        let authorization =
            user.basic.as_ref().map(Basic::header).or(token.map(|token| format!("Bearer {token}")));
        let authorization = authorization
            .map(HeaderValue::try_from)
            .transpose()
            .ok()
            .context("the token has characters that a header cannot carry, such as a line break")?;
        let dialer = match old.filter(|old| old.dialer.is_for(&target, certificate)) {
            Some(old) => old.dialer.clone(),
            None => Arc::new(Dialer::new(&target, certificate)?),
        };
        Ok(Self {
            authorization,
            dialer,
            stamps: FileStamps::of(&target),
            target,
            issued,
            checked: Instant::now(),
        })
    }

    pub fn impersonation(&self) -> &HeaderMap {
        &self.target.user.impersonation
    }

    pub fn token(&self) -> Option<&str> {
        self.authorization.as_ref()?.to_str().ok()?.strip_prefix("Bearer ")
    }

    pub fn certificate(&self) -> Option<&ClientCertificate> {
        self.dialer.certificate.as_ref()
    }

    /// `None` unless the user has a plugin that can be run.
    pub fn launch(&self) -> Option<Launch> {
        let Some(Login::Plugin(plugin)) = &self.target.user.login else { return None };
        Launch::of(plugin, &self.target).ok()
    }

    fn needs_login(&self) -> bool {
        self.target.user.login.is_some() && self.issued.as_deref().is_none_or(Credential::has_expired)
    }

    /// Whether the apiserver would see no difference between the two.
    pub fn proves_the_same_as(&self, other: &Self) -> bool {
        self.authorization == other.authorization && Arc::ptr_eq(&self.dialer, &other.dialer)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use serde_json::{Value, json};

    use super::*;

    /// A kubeconfig for a server that is never dialled.
    struct Files(tempfile::TempDir);

    impl Files {
        fn with(user: Value) -> (Self, Arc<Sessions>) {
            let files = Self(tempfile::tempdir().unwrap());
            files.write("https://127.0.0.1:1", user);
            let source = Source::Kubeconfig { files: vec![files.0.path().join("config")], context: None };
            let target = source.load().unwrap();
            (files, Sessions::new(&source, &target, Credentials::Proxy).unwrap().into())
        }

        fn write(&self, server: &str, mut user: Value) {
            if let Some(exec) = user.get_mut("exec") {
                exec["env"] = json!([{"name": "RUNS", "value": self.0.path().join("runs")}]);
            }
            let config = json!({
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
                "users": [{"name": "u", "user": user}],
            });
            crate::store::files::write_atomically(
                &self.0.path().join("config"),
                config.to_string().as_bytes(),
                0o600,
            )
            .unwrap();
        }

        fn runs(&self) -> usize {
            std::fs::read(self.0.path().join("runs")).map_or(0, |runs| runs.len())
        }
    }

    const VERSION: &str = "client.authentication.k8s.io/v1";

    fn plugin(script: &str) -> Value {
        let args = ["-c", &format!("echo >>$RUNS; {script}")];
        json!({"exec": {"apiVersion": VERSION, "interactiveMode": "Never", "command": "sh", "args": args}})
    }

    /// Its token is different each time.
    fn plugin_expiring(year: u32) -> Value {
        plugin(&format!(
            "echo \"{{apiVersion: {VERSION}, status: {{token: t$$, expirationTimestamp: '{year}-01-01T00:00:00Z'}}}}\""
        ))
    }

    #[tokio::test]
    async fn a_new_token_keeps_the_connections() {
        let (files, sessions) = Files::with(json!({"token": "one"}));
        let first = sessions.renew(None).await.unwrap();
        files.write("https://127.0.0.1:1", json!({"token": "two"}));
        let second = sessions.renew(None).await.unwrap();
        assert_eq!((first.token(), second.token()), (Some("one"), Some("two")));
        assert!(Arc::ptr_eq(&first.dialer, &second.dialer));
    }

    #[tokio::test]
    async fn a_broken_kubeconfig_or_another_server_changes_nothing() {
        let (files, sessions) = Files::with(json!({"token": "one"}));
        for (server, token) in [("https://127.0.0.1:1", json!(2)), ("https://127.0.0.1:2", json!("two"))] {
            files.write(server, json!({"token": token}));
            assert_eq!(sessions.renew(None).await.unwrap().token(), Some("one"));
        }
    }

    #[tokio::test]
    async fn many_rejections_of_one_credential_run_the_plugin_once() {
        let (files, sessions) = Files::with(plugin_expiring(2999));
        assert!(sessions.fresh().is_none());
        let first = join_all((0..5).map(|_| sessions.renew(None))).await.remove(0).unwrap();
        assert_eq!(files.runs(), 1);
        let renewed = join_all((0..5).map(|_| sessions.renew(Some(first.clone())))).await;
        assert!(renewed.into_iter().all(|session| !session.unwrap().proves_the_same_as(&first)));
        assert_eq!(files.runs(), 2);
    }

    #[tokio::test]
    async fn an_expired_credential_is_never_fresh() {
        let (files, sessions) = Files::with(plugin_expiring(2001));
        sessions.renew(None).await.unwrap();
        assert!(sessions.fresh().is_none());
        sessions.renew(None).await.unwrap();
        assert_eq!(files.runs(), 2);
    }

    #[tokio::test]
    async fn those_who_waited_share_a_failure_and_the_next_tries_again() {
        let (files, sessions) = Files::with(plugin("exit 3"));
        assert!(join_all((0..5).map(|_| sessions.renew(None))).await.iter().all(Result::is_err));
        assert_eq!(files.runs(), 1);
        assert!(sessions.renew(None).await.err().unwrap().contains("exit status: 3"));
        assert_eq!(files.runs(), 2);
    }

    #[tokio::test]
    async fn a_mended_kubeconfig_frees_those_who_wait_for_a_hung_plugin() {
        let (files, sessions) = Files::with(plugin("exec sleep 1000"));
        let mend = async {
            while files.runs() == 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            files.write("https://127.0.0.1:1", json!({"token": "mended"}));
        };
        let (session, ()) = tokio::join!(sessions.renew(None), mend);
        assert_eq!(session.unwrap().token(), Some("mended"));
    }
}
