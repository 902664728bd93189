//! `kubepawl allow`.

use anyhow::ensure;
use serde_json::json;

use super::sidecars::{Choice, Target};
use super::{Flags, describe, pending};
use crate::admin::client::{Client, NeedsUid};
use crate::admin::grants::grants_for;
use crate::cli::flags::choice;
use crate::cli::output;
use crate::policy::rules::against::Against;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::units::Period;
use crate::store::grants::{Grants, login_name};

// The arguments of `allow`.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true), after_help = "Example: kubepawl allow pvc/orders -n shop")]
pub struct Args {
    /// Lift every guard once for these objects, and for what goes with them. One in another namespace is NAMESPACE:TYPE/NAME
    #[arg(value_name = "TYPE/NAME", num_args = 1.., group = "what")]
    object: Vec<String>,
    /// The objects' namespace, and that of --fleet or --pod NAME [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Lift this guard for every object; may be repeated
    #[arg(long, value_name = "NAME", group = "what")]
    guard: Vec<String>,
    /// What may be done [default: the first action that needs the grant]
    #[arg(long, ignore_case = true, value_parser = choice::<Against>())]
    action: Option<Against>,
    /// How long the grant can be used [default: 5m]. A --guard then stays lifted for all of that time
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Option<Period>,
    /// Show each request that a locked proxy holds or has just refused, and ask whether to allow it
    #[arg(long, group = "what", conflicts_with = "action")]
    pending: bool,
    /// Show the grants of the last 30 days
    #[arg(long, group = "what")]
    list: bool,
    /// End a grant now
    #[arg(long, value_name = "ID", group = "what")]
    revoke: Option<i64>,
    #[command(flatten)]
    sidecars: Choice,
    #[command(flatten)]
    flags: Flags,
}

fn length(text: &str) -> Result<Period, String> {
    text.parse().and_then(Period::above_zero)
}

/// Where grants are made. A command that is pointed at a proxy must go through it, since that proxy may be locked.
enum Backend {
    Proxy(Client),
    Store(Grants),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let flags = &args.flags;
    if !args.list && args.revoke.is_none() {
        flags.check_is_not_locked()?;
    }
    let target = args.sidecars.target(flags, args.namespace.as_deref()).await?;
    let is_local = matches!(target, Target::Local);
    if args.pending {
        ensure!(
            is_local,
            "--pending is for a proxy on this machine; for a sidecar, see `kubepawl tail --pod`"
        );
        return pending::run(flags, args.length).await;
    }
    if !is_local && args.revoke.is_none() {
        return in_sidecars(&target, &args).await;
    }
    let mut backend = if !is_local || flags.is_for_a_proxy() {
        Backend::Proxy(target.connect(flags).await?)
    } else {
        Backend::Store(flags.grants()?)
    };
    if let Some(id) = args.revoke {
        let was_in_force = match &mut backend {
            Backend::Proxy(client) => client.revoke_grant(id).await?,
            Backend::Store(stored) => stored.revoke(id).await?,
        };
        ensure!(was_in_force, "no grant {id} is in force in this cluster; see `kubepawl allow --list`");
        return flags.output.print(&json!({"revoked": id}), |_| vec![format!("revoked grant {id}")]);
    }
    let grants = match &mut backend {
        Backend::Proxy(client) if args.list => client.grants().await?,
        Backend::Store(stored) if args.list => stored.list(true).await?,
        backend => add(backend, &args).await?,
    };
    flags.tell_damage().await;
    flags.output.print(&json!({"grants": grants}), |_| lines(&grants))
}

impl Args {
    fn wanted(&self) -> Vec<Grant> {
        let namespace = self.namespace.clone().or_else(|| self.flags.namespace()).unwrap_or_default();
        let guards = self.guard.iter().map(|guard| Grant { guard: guard.clone(), ..Grant::default() });
        guards.chain(named(&self.object, &namespace)).collect()
    }

    fn of_user(&self, grant: Grant) -> Grant {
        Grant { by: login_name(), action: self.action, ..grant }
    }
}

/// One sidecar's grants.
#[derive(serde::Serialize)]
struct Given {
    grants: Vec<Grant>,
}

/// A sidecar has no credentials to find an object with, so that is done here, once for all.
async fn in_sidecars(target: &Target, args: &Args) -> anyhow::Result<()> {
    let mut wanted = args.wanted();
    if !args.object.is_empty() {
        wanted = grants_for(&args.flags.upstream().await?, &wanted).await?;
    }
    let call = async |client: &mut Client| {
        let mut grants = if args.list { client.grants().await? } else { Vec::new() };
        for grant in &wanted {
            grants.push(client.allow(&args.of_user(grant.clone()), args.length).await?);
        }
        Ok(Given { grants })
    };
    target.print(&args.flags, call, |given| lines(&given.grants)).await
}

async fn add(backend: &mut Backend, args: &Args) -> anyhow::Result<Vec<Grant>> {
    let (of_user, mut wanted) = (|grant| args.of_user(grant), args.wanted());
    let resolve = async |wanted: &[Grant]| grants_for(&args.flags.upstream().await?, wanted).await;
    // All are looked up first, so that a wrong name leaves no grant behind. A proxy can look up one for itself.
    if args.guard.is_empty() && (wanted.len() > 1 || matches!(backend, Backend::Store(_))) {
        wanted = resolve(&wanted).await?;
    }
    let mut made = Vec::new();
    for mut grant in wanted.into_iter().map(of_user) {
        made.push(match backend {
            Backend::Proxy(client) => match client.allow(&grant, args.length).await {
                // The proxy has no credentials of its own, so look the UID up as the user.
                Err(error) if error.is::<NeedsUid>() => {
                    client.allow(&of_user(resolve(&[grant]).await?.remove(0)), args.length).await?
                }
                other => other?,
            },
            Backend::Store(stored) => {
                if !args.guard.is_empty() {
                    grant = check_guard(grant, &args.flags).await?;
                }
                stored.add(grant, args.length.map(|length| length.0)).await?
            }
        });
    }
    Ok(made)
}

/// As kubectl takes them: `TYPE/NAME...`, or `TYPE NAME...`.
fn named(words: &[String], usual_namespace: &str) -> Vec<Grant> {
    let objects = match words {
        [kind, names @ ..] if !kind.contains('/') && !names.is_empty() => {
            names.iter().map(|name| format!("{kind}/{name}")).collect()
        }
        _ => words.to_vec(),
    };
    let grant = |word: &String| {
        // A name may have a colon too, as a role's does.
        let placed = word.split_once(':').filter(|(namespace, _)| !namespace.contains('/'));
        let (namespace, object) = placed.unwrap_or((usual_namespace, word));
        Grant { object: object.into(), namespace: namespace.into(), ..Grant::default() }
    };
    objects.iter().map(grant).collect()
}

/// A `run` may have a policy that cannot be seen from here, so an unknown name is only warned of.
async fn check_guard(grant: Grant, flags: &Flags) -> anyhow::Result<Grant> {
    ensure!(!grant.guard.is_empty(), "--guard needs a name");
    if let Ok(policy) = flags.policy().await
        && !policy.rules.protect.settings.guards.is_empty()
        && let Err(problem) = policy.rules.protect.settings.check_has(&grant.guard)
    {
        output::note(&format!("warning: {problem}"));
    }
    Ok(grant)
}

fn lines(grants: &[Grant]) -> Vec<String> {
    if grants.is_empty() { vec!["no grants".into()] } else { grants.iter().map(describe::grant).collect() }
}
