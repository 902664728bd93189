//! Which of a kubeconfig's contexts a proxy serves, and why it does not serve the others.

use anyhow::{Context, ensure};

use crate::cluster::upstream::kubeconfig::{Kubeconfig, NO_CONTEXT, Source};
use crate::cluster::upstream::target::{Login, Target, User};
use crate::cluster::upstream::{Credentials, Upstream};
use crate::k8s::status::deliberate;

/// How many contexts are to be served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    One,
    All,
}

/// A kubeconfig, and what becomes of each of its contexts.
pub struct ServedContexts {
    pub kubeconfig: Kubeconfig,
    pub credentials: Credentials,
    pub contexts: Vec<ServedContext>,
    /// The chosen context, which is opened at the start. Among several, it may be missing or broken.
    pub first: Option<Upstream>,
}

/// One context.
pub struct ServedContext {
    pub name: String,
    pub cluster: String,
    pub access: Access,
}

/// How a context's callers get in.
pub enum Access {
    Token,
    /// With their own credentials, as this context of the real kubeconfig gives them.
    OwnCredentials(Box<Target>),
    /// They are refused, with this reason.
    Refused(String),
}

impl ServedContexts {
    pub fn new(source: &Source, credentials: Credentials, reach: Reach) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig::read(source)?;
        let chosen = kubeconfig.chosen_context();
        let first = chosen.context(NO_CONTEXT).and_then(|name| {
            let target = kubeconfig.target(name)?;
            if credentials == Credentials::Client {
                check_can_pass(&target)?;
            }
            Upstream::of(target, source, credentials)
        });
        // If there are other contexts, a broken current one must not stop the start: `kubectl config use-context` is
        // how users get out of it.
        let has_others = reach == Reach::All
            && kubeconfig.named_context().is_none()
            && kubeconfig.contexts().any(|entry| Some(entry.name) != chosen);
        let first = if has_others { first.ok() } else { Some(first?) };

        let access = |name: &str| {
            if let Some(chosen) = chosen.filter(|chosen| reach == Reach::One && name != *chosen) {
                return Access::Refused(format!(
                    "this proxy serves only the context {chosen:?}, and not {name:?}; \
                     to serve all, use `kubepawl run` without --context, or `kubepawl serve --all-contexts`"
                ));
            }
            if credentials == Credentials::Proxy {
                return Access::Token;
            }
            match kubeconfig.target(name).and_then(|target| check_can_pass(&target).map(|()| target)) {
                Ok(target) => Access::OwnCredentials(target.into()),
                Err(error) => {
                    Access::Refused(format!("this proxy does not serve the context {name:?}: {error:#}"))
                }
            }
        };
        let contexts = kubeconfig.contexts().map(|entry| ServedContext {
            name: entry.name.into(),
            cluster: entry.fields.cluster.clone(),
            access: access(entry.name),
        });
        let contexts: Vec<_> = contexts.collect();
        // If no context is served, fail with the reason for the chosen one, or else for the first.
        let meant = contexts.iter().find(|context| Some(&*context.name) == chosen).or(contexts.first());
        if let Some(ServedContext { access: Access::Refused(why), .. }) = meant {
            ensure!(contexts.iter().any(ServedContext::is_served), "{why}");
        }
        Ok(Self { kubeconfig, credentials, contexts, first })
    }

    /// For a sidecar. It writes no kubeconfig, so it need not know its callers' credentials.
    pub fn of_pod(source: &Source) -> anyhow::Result<Self> {
        let (kubeconfig, first) =
            (Kubeconfig::read(source)?, Upstream::new(source.clone(), Credentials::Client)?);
        let (name, cluster) = (first.target.context.clone(), first.target.cluster.clone());
        let contexts = vec![ServedContext {
            name,
            cluster,
            access: Access::OwnCredentials(first.target.clone().into()),
        }];
        Ok(Self { kubeconfig, credentials: Credentials::Client, contexts, first: Some(first) })
    }

    /// For callers who are not to be told how to reach a context that is not served.
    pub fn give_no_advice(&mut self) {
        for ServedContext { name, access, .. } in &mut self.contexts {
            if let Access::Refused(why) = access {
                *why = deliberate(&format!("the context {name:?} is not served here"));
            }
        }
    }

    pub fn serves_several(&self) -> bool {
        self.contexts.iter().filter(|context| context.is_served()).count() > 1
    }
}

impl ServedContext {
    pub fn is_served(&self) -> bool {
        !matches!(self.access, Access::Refused(_))
    }
}

/// Whether a client can bring this user's credentials through a proxy.
fn check_can_pass(target: &Target) -> anyhow::Result<()> {
    let User { token, basic, login, certificate, .. } = &target.user;
    ensure!(
        certificate.is_none() || token.is_some() || basic.is_some() || login.is_some(),
        "the user of context {:?} has only a client certificate, and that cannot pass through a proxy, which ends TLS; \
         use --credentials proxy, or a user with a token or an exec plugin",
        target.context
    );
    match login {
        Some(Login::Plugin(plugin)) => plugin.check_allowed(),
        _ => Ok(()),
    }
}
