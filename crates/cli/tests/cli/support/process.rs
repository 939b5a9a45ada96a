//! Runs `turnstep` with pipes, and collects its output and exit code.

use std::{
    fmt,
    process::{Child, Command},
    thread::JoinHandle,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::Watched;

/// A running process, which is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    /// The arguments, quoted as in a shell.
    command_line: String,
    stdout: Watched<Vec<u8>>,
    stderr: Watched<Vec<u8>>,
    readers: Vec<JoinHandle<()>>,
}

/// The output and exit code of a finished process. It displays in the form that snapshots use.
pub(crate) struct Transcript {
    /// The arguments, quoted as in a shell.
    command_line: String,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// This is `None` if a signal ended the process.
    pub(crate) code: Option<i32>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let quote = |arg: &std::ffi::OsStr| match arg.to_str().unwrap() {
            arg if arg.is_empty() || arg.contains(' ') => format!(" '{arg}'"),
            arg => format!(" {arg}"),
        };
        let command_line = command.get_args().map(quote).collect();
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (Watched::default(), Watched::default());
        let out = child.stdout.take().map(|pipe| stdout.fill_from(pipe));
        let err = child.stderr.take().map(|pipe| stderr.fill_from(pipe));
        Self { child, command_line, stdout, stderr, readers: out.into_iter().chain(err).collect() }
    }

    /// Waits for `text` on stdout, and returns all output so far.
    #[track_caller]
    pub(crate) fn expect(&self, text: &str) -> String {
        self.stdout.find(text, 0);
        self.stdout.text()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn finish(mut self) -> Transcript {
        let code = self.child.wait().unwrap().code();
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        let (stdout, stderr) = (self.stdout.text(), self.stderr.text());
        Transcript { command_line: self.command_line.clone(), stdout, stderr, code }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Transcript {
    /// Asserts that the process succeeded.
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self}");
        self
    }

    /// Asserts success unless a server had to run inside the sandbox, which some kernels do not have.
    #[track_caller]
    pub(crate) fn ok_but_for_the_sandbox(self) -> Self {
        if self.stderr.contains("runs inside the sandbox") { self } else { self.ok() }
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ turnstep{}\n{}", self.command_line, self.stdout)?;
        if !self.stderr.is_empty() {
            write!(f, "[stderr]\n{}", self.stderr)?;
        }
        match self.code {
            Some(code) => writeln!(f, "[exit {code}]"),
            None => writeln!(f, "[killed]"),
        }
    }
}
