use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::wait::{PATIENCE, eventually, retry};

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let done = command.output().unwrap_or_else(|error| missing(command, &error));
    let stdout = String::from_utf8_lossy(&done.stdout).into_owned();
    assert!(done.status.success(), "{command:?} failed:\n{stdout}{}", String::from_utf8_lossy(&done.stderr));
    stdout
}

fn missing(command: &Command, error: &std::io::Error) -> ! {
    panic!("cannot start {}: {error}; scripts/test installs what the tests need", command.get_program().display())
}

/// The jars that a Maven POM in this repository names.
pub fn classpath(pom: &str) -> String {
    output(Command::new(repository("scripts/classpath")).arg(repository(pom))).trim().into()
}

pub fn java(classpath: &str) -> Command {
    let mut java = Command::new("java");
    java.env("CLASSPATH", classpath);
    // Tests are over before the optimizing compiler has paid for itself.
    if cfg!(debug_assertions) {
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    }
    java
}

/// A loopback port that stays this process's own, also while the server on it restarts.
///
/// It lies below the range of outgoing connections, and the UDP port of the same number is the lock
/// that keeps other test binaries away.
pub fn free_port() -> u16 {
    eventually("a free port", || {
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(12_000..32_000));
        let lock = UdpSocket::bind(address).ok()?;
        TcpStream::connect(address).err()?;
        std::mem::forget(lock);
        Some(address.1)
    })
}

/// Runs a shell command once this process is gone, however it ends, unless dropped before.
struct Watchdog(Child);

impl Watchdog {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("trap '' INT TERM; read -r _; {script}")]).arg(argument);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// A temporary folder that is removed even if it is never dropped.
pub struct Scratch {
    folder: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("funneld-").tempdir().unwrap();
        let watchdog = Watchdog::new(r#"sleep 1; rm -rf "$0""#, folder.path());
        Self { folder, _watchdog: watchdog }
    }

    /// The path of `name` in the folder, as text for a command line.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::write(&path, contents).unwrap();
        path
    }
}

/// A child process that can be stopped and started again, and whose output is shown if the test fails.
pub struct Process {
    command: Command,
    scratch: Scratch,
    running: Option<(Child, Watchdog)>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let scratch = Scratch::new();
        let log = scratch.write("log", "");
        let append = || File::options().append(true).open(&log).unwrap();
        command.stdin(Stdio::null()).stdout(append()).stderr(append());
        let mut process = Self { command, scratch, running: None };
        process.start();
        process
    }

    /// Runs the command anew, after killing the current run if there is one.
    pub fn start(&mut self) {
        self.kill();
        let child = self.command.spawn().unwrap_or_else(|error| missing(&self.command, &error));
        let watchdog = Watchdog::new(r#"kill -9 "$0""#, child.id().to_string());
        self.running = Some((child, watchdog));
    }

    pub fn id(&self) -> u32 {
        self.running.as_ref().expect("the process is not running").0.id()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.id().cast_signed()).unwrap()
    }

    /// All that it has printed, over all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path("log")).unwrap()).into_owned()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some((mut child, _watchdog)) = self.running.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit(PATIENCE)
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self, patience: Duration) -> ExitStatus {
        let (child, _) = self.running.as_mut().expect("the process is not running");
        let status = retry(patience, || child.try_wait().unwrap().ok_or(())).expect("the process does not exit");
        self.running = None;
        status
    }

    /// Whether it has ended. The exit status is left for [`Process::wait_for_exit`].
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), options).unwrap().is_some()
    }

    /// Waits for a condition, but no longer than the process lives.
    #[track_caller]
    pub fn wait_for(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let held = eventually(what, || {
            let exited = self.has_exited();
            if holds() { Some(true) } else { exited.then_some(false) }
        });
        assert!(held, "the process exited before {what}");
    }

    #[track_caller]
    pub fn wait_for_port(&self, port: u16) {
        self.wait_for(&format!("port {port} opened"), || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_for(&format!("{text:?} was logged"), || self.log().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- {} ---\n{tail}", self.command.get_program().display());
        }
    }
}
