//! What credential plugins have answered, in memory only.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::cluster::upstream::Launch;
use crate::cluster::upstream::background::wire::HeldLogin;
use crate::cluster::upstream::target::Credential;

/// By the wall clock, which goes on while a laptop sleeps.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(10);
/// A script that sets a new variable for each command gets a login for each.
const MAX_LOGINS: usize = 256;

/// By the key of their [`Launch`].
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, Login>>);

struct Login {
    context: String,
    /// When its plugin was started.
    started: Timestamp,
    /// It expires at `expires`, so that a long command stops using it too.
    credential: Credential,
    expires: Timestamp,
    is_being_renewed: bool,
}

impl Logins {
    /// Of two logins, the one that started later knows better who the person is now.
    pub fn keep(&self, launch: &Launch, started: Timestamp, credential: Credential) -> anyhow::Result<()> {
        let (key, limit) = (launch.key()?, started.checked_add(MAX_AGE)?);
        let expires = credential.expires.map_or(limit, |own| own.min(limit));
        let credential = Credential { expires: Some(expires), ..credential };
        let login =
            Login { context: launch.context.clone(), started, credential, expires, is_being_renewed: false };
        let mut logins = self.0.lock();
        if logins.get(&key).is_none_or(|held| held.started <= started) {
            logins.insert(key, login);
        }
        if logins.len() > MAX_LOGINS {
            let oldest = logins.values().map(|login| login.started).min();
            logins.retain(|_, login| Some(login.started) != oldest);
        }
        Ok(())
    }

    pub fn lend(&self, launch: &Launch) -> anyhow::Result<Option<Credential>> {
        self.drop_expired();
        Ok(self.0.lock().get(&launch.key()?).map(|login| login.credential.clone()))
    }

    /// Runs the plugin again, unless that has begun since the login was `lent`. If it fails, as when the person has
    /// logged out or it must prompt, the login is dropped, and the next command runs the plugin on its own terminal.
    pub async fn renew(&self, launch: &Launch, lent: Timestamp) -> anyhow::Result<()> {
        let (key, started) = (launch.key()?, Timestamp::now());
        match self.0.lock().get_mut(&key) {
            Some(held) if held.started < lent && !held.is_being_renewed && !launch.needs_terminal() => {
                held.is_being_renewed = true;
            }
            _ => return Ok(()),
        }
        match launch.run().await {
            Ok(credential) => self.keep(launch, started, credential)?,
            Err(_) => self.0.lock().retain(|other, held| *other != key || held.started > started),
        }
        Ok(())
    }

    pub fn drop_expired(&self) {
        let now = Timestamp::now();
        // A clock that was set back must not make a login last.
        self.0.lock().retain(|_, login| (login.started..login.expires).contains(&now));
    }

    pub fn held(&self) -> Vec<HeldLogin> {
        self.drop_expired();
        let describe = |login: &Login| HeldLogin {
            context: login.context.clone(),
            login_time: login.started,
            expire_time: login.expires,
        };
        let mut held: Vec<_> = self.0.lock().values().map(describe).collect();
        held.sort_by_key(|login| login.login_time);
        held
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn launch() -> Launch {
        let plugin = json!({
            "command": "false", "args": [], "env": [], "api_version": "", "interaction": "Never",
            "wants_cluster": false, "install_hint": "",
        });
        let launch = json!({
            "context": "c", "server": "", "plugin": plugin, "program": "/usr/bin/false", "info": "",
            "variables": [], "dir": "/",
        });
        serde_json::from_value(launch).unwrap()
    }

    fn in_minutes(minutes: i64) -> Timestamp {
        Timestamp::now() + SignedDuration::from_mins(minutes)
    }

    fn keep(logins: &Logins, token: &str, started: i64, expires: Option<i64>) {
        let credential =
            Credential { token: Some(token.into()), certificate: None, expires: expires.map(in_minutes) };
        logins.keep(&launch(), in_minutes(started), credential).unwrap();
    }

    fn lent(logins: &Logins) -> Option<String> {
        logins.lend(&launch()).unwrap()?.token
    }

    #[test]
    fn a_login_is_lent_only_while_it_is_unexpired_and_under_ten_minutes_old() {
        for (started, expires, is_lent) in [
            (-9, None, true),
            (-9, Some(5), true),
            (-11, None, false),
            (-11, Some(60), false),
            (-2, Some(-1), false),
            (5, None, false),
        ] {
            let logins = Logins::default();
            keep(&logins, "t", started, expires);
            assert_eq!(lent(&logins).is_some(), is_lent, "{started} {expires:?}");
        }
    }

    #[test]
    fn a_slow_login_does_not_replace_one_that_started_after_it() {
        let logins = Logins::default();
        keep(&logins, "new", -1, None);
        keep(&logins, "old", -2, None);
        assert_eq!(lent(&logins).as_deref(), Some("new"));
    }

    #[tokio::test]
    async fn a_failed_renewal_drops_the_login_and_none_follows_a_commands_own_login() {
        let logins = Logins::default();
        keep(&logins, "t", -2, None);
        logins.renew(&launch(), in_minutes(-3)).await.unwrap();
        assert!(lent(&logins).is_some());
        logins.renew(&launch(), in_minutes(-1)).await.unwrap();
        assert!(lent(&logins).is_none());
    }
}
