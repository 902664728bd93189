//! `shellenv`, its links, and the background process.

mod faults;
mod links;
mod logins;
mod shells;

use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use crate::signals::DEFAULT_SIGNALS;
use crate::support::*;

const SHELLENV: &str = r#"eval "$(kubepawl shellenv)""#;
/// A read that needs no discovery, so that a stand-in can answer it.
const READ: &str = "kubectl get --raw /api/v1/pods";

/// A home, and so a background process, of its own.
struct Laptop {
    home: Scratch,
    kubeconfig: String,
}

impl Laptop {
    fn with(kubeconfig: String) -> Self {
        Self { home: Scratch::new(), kubeconfig }
    }

    /// With a kubeconfig that it may edit, whose context is in this namespace.
    fn in_namespace(namespace: &Namespace<'_>) -> Self {
        static FLAT: LazyLock<Value> =
            LazyLock::new(|| cluster().tool("kubectl config view --flatten --minify -o json").json());
        let (home, mut config) = (Scratch::new(), FLAT.clone());
        config["contexts"][0]["context"]["namespace"] = namespace.name.clone().into();
        Self { kubeconfig: home.write("config", config.to_string()), home }
    }

    /// Without the links.
    fn tool(&self, words: &str) -> Cmd {
        tool(&format!("{DEFAULT_SIGNALS} -C {} {words}", self.home.path("")))
            .env("HOME", self.home.path(""))
            .env("KUBECONFIG", &self.kubeconfig)
            // The same for each command, since a login is held only for one environment.
            .env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", self.home.path("no-bus")))
    }

    /// A script in a shell that has the links, after `~/bin`'s programs were put on its `PATH`.
    fn sh(&self, script: &str) -> Cmd {
        self.tool("bash -ec").arg(format!("PATH=~/bin:$PATH; {SHELLENV}; {script}"))
    }

    fn script(&self, name: &str, text: &str) -> String {
        let path = self.home.write(name, format!("#!/bin/sh\n{text}\n"));
        tool("chmod +x").arg(&path).ok();
        path
    }

    /// Null if none runs.
    fn background(&self) -> Value {
        self.sh("kubepawl status -o json").json()["alwaysOn"]["background"].take()
    }

    fn reads_relayed(&self) -> u64 {
        reads_in(&self.background())
    }

    /// Reads until one goes through the background process, which a busy machine may put off. Returns its id.
    fn warm_up(&self) -> i32 {
        eventually("a read is relayed", || {
            self.sh(READ).ok();
            let held = self.background();
            (reads_in(&held) > 0).then(|| held["pid"].as_i64().unwrap() as i32)
        })
    }
}

impl Drop for Laptop {
    fn drop(&mut self) {
        self.tool("kubepawl stop").run();
    }
}

fn reads_in(held: &Value) -> u64 {
    held["clusters"].as_array().into_iter().flatten().map(|cluster| cluster["reads"].as_u64().unwrap()).sum()
}

fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// A process that has died may not have been reaped yet.
fn has_ended(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok().is_none_or(|stat| stat.contains(") Z "))
}

/// Creates a ConfigMap that the built-in policy protects.
fn protected(namespace: &Namespace<'_>, name: &str) {
    let object = json!({"metadata": {"name": name, "labels": {"kubepawl/protect": "true"}}});
    cluster().direct.create(&namespace.path("configmaps"), &object);
}

const REFUSAL: &str = "guard \"labelled\"";
