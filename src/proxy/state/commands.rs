//! What is known of the commands behind the proxy, beyond their single requests.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::k8s::status::Status;
use crate::policy::rules::own::Created;
use crate::store::ClusterKey;

/// More than run at once. The oldest is forgotten.
const MAX_COMMANDS: usize = 256;

/// Someone who can be asked.
pub trait Person: Send + Sync {
    /// `None` if they cannot be asked just now. Dropping the future withdraws the question.
    fn ask(&self, question: &str) -> BoxFuture<'static, Option<bool>>;
}

/// A way to learn what a `kubectl delete` is about to delete.
pub trait Rehearser: Send + Sync {
    /// If the kubectl that connects from `client` may name several objects, runs it once more with `flags`, to its end.
    fn rehearse(&self, client: SocketAddr, flags: Vec<String>) -> BoxFuture<'static, ()>;
}

/// What only `run` can offer.
pub struct Run {
    pub person: Option<Box<dyn Person>>,
    pub rehearser: Box<dyn Rehearser>,
}

/// One `run`, as the history knows it.
pub struct Session {
    pub id: String,
    /// Its child's program and arguments.
    pub words: Vec<OsString>,
}

/// An object that a command is about to delete.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// As in `deployments.apps`.
    pub type_name: String,
    pub namespace: String,
    pub name: String,
}

/// One command.
#[derive(Default)]
pub struct Command {
    /// Why none of its changes are sent.
    pub stopped: OnceLock<Status>,
    /// Set once a person has said no to it. They are not asked again.
    pub declined: OnceLock<()>,
    /// The helm releases that it has been judged whole for, or for kubectl an empty name.
    pub wholes: Mutex<HashMap<String, Arc<OnceCell<()>>>>,
}

#[derive(Default)]
pub struct Commands {
    pub run: OnceLock<Run>,
    pub session: OnceLock<Session>,
    /// Held while a question is open.
    pub asking: tokio::sync::Mutex<()>,
    /// The deletes of each rehearsal so far, by the `timeout` that marks its requests.
    pub rehearsals: Mutex<HashMap<String, Vec<Target>>>,
    recent: Mutex<VecDeque<(u128, Arc<Command>)>>,
    created: Mutex<HashMap<String, Arc<Created>>>,
}

impl Commands {
    pub fn person(&self) -> Option<&dyn Person> {
        self.run.get()?.person.as_deref()
    }

    pub fn find(&self, id: u128) -> Option<Arc<Command>> {
        self.recent.lock().iter().find(|(own, _)| *own == id).map(|(_, command)| command.clone())
    }

    pub fn find_or_add(&self, id: u128) -> Arc<Command> {
        self.find(id).unwrap_or_else(|| {
            let (command, mut recent) = (Arc::<Command>::default(), self.recent.lock());
            recent.push_front((id, command.clone()));
            recent.truncate(MAX_COMMANDS);
            command
        })
    }

    pub fn created_in(&self, cluster: &ClusterKey) -> Arc<Created> {
        self.created.lock().entry(cluster.0.clone()).or_default().clone()
    }

    /// Whether the child of `run` has this name.
    pub fn is_run_of(&self, program: &str) -> bool {
        let child = self.session.get().and_then(|session| Path::new(session.words.first()?).file_name());
        child.is_some_and(|name| name.eq_ignore_ascii_case(program))
    }

    /// Whether all of its callers are one job, which nobody watches.
    pub fn is_unattended_run(&self) -> bool {
        self.run.get().is_some_and(|run| run.person.is_none())
    }
}
