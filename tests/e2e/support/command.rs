//! Programs, run with no settings but the test's own.

use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{Scratch, Value, eventually, repository};

pub struct Cmd {
    command: Command,
    files: Scratch,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    /// What it died of, if it did not exit.
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Killed, with its children, when it is dropped.
pub struct Running {
    child: Child,
    files: Scratch,
}

/// `words` is split as a shell would split it.
pub fn tool(words: &str) -> Cmd {
    let words = shlex::split(words).unwrap();
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_kubepawl")).parent().unwrap().display();
    let tools = repository(".tools").display().to_string();
    let (files, mut command) = (Scratch::new(), Command::new(&words[0]));
    command.args(&words[1..]).env_clear().env("HOME", files.path("")).stdin(Stdio::null()).process_group(0);
    command
        .env("PATH", format!("{binaries}:{tools}/bin:{tools}/venv/bin:{}", std::env::var("PATH").unwrap()));
    // Or a key would go into the keyring of whoever runs the tests.
    command.env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", files.path("no-bus")));
    // kubectl and helm end before they would miss the memory.
    command.env("GOGC", "800");
    Cmd { command, files }
}

pub fn kubepawl(words: &str) -> Cmd {
    tool(&format!("kubepawl {words}"))
}

impl Cmd {
    pub fn arg(mut self, arg: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, content: impl ToString) -> Self {
        self.command.stdin(File::open(self.files.write("stdin", content.to_string())).unwrap());
        self
    }

    pub fn spawn(self) -> Running {
        let Self { mut command, files } = self;
        command
            .stdout(File::create(files.path("stdout")).unwrap())
            .stderr(File::create(files.path("stderr")).unwrap());
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {command:?} ({error}); `make test` fetches the tools")
        });
        Running { child, files }
    }

    #[track_caller]
    pub fn run(self) -> Ran {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        let (name, ran) = (format!("{:?}", self.command.get_args()), self.run());
        assert_eq!(ran.code, 0, "{name}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    /// Its stderr.
    #[track_caller]
    pub fn fails(self) -> String {
        let ran = self.run();
        assert!(ran.code != 0 && !ran.stderr.contains("panicked"), "{ran:?}");
        ran.stderr
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

impl Running {
    pub fn stdout(&self) -> String {
        self.files.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.files.read("stderr")
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Ran {
        let status = eventually("the program ends", || self.child.try_wait().unwrap());
        Ran {
            code: status.code().unwrap_or(-1),
            signal: status.signal(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// A field of `/proc/PID/status`, such as `VmRSS`.
    pub fn mib(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
        if std::thread::panicking() {
            let stderr = self.stderr();
            eprintln!(
                "--- a program's stderr ends with:\n{}",
                &stderr[stderr.floor_char_boundary(stderr.len().saturating_sub(1500))..]
            );
        }
    }
}
