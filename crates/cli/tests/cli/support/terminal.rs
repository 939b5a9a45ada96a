use std::{fs::File, io::Write};

use rustix::{
    fs::{Mode, OFlags},
    io::{FdFlags, fcntl_setfd},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{Winsize, tcsetwinsize},
};

use super::{Bench, Watched, process::Process, puppet};

/// `turnstep` in a real pseudo-terminal.
pub(crate) struct Terminal {
    process: Process,
    keys: File,
    screen: Watched<Vec<u8>>,
    /// How much of the screen `expect` has passed.
    seen: usize,
}

impl Terminal {
    pub(crate) fn open(bench: &Bench, args: &[&str]) -> Self {
        let keys = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        fcntl_setfd(&keys, FdFlags::CLOEXEC).unwrap();
        grantpt(&keys).and_then(|()| unlockpt(&keys)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let name = ptsname(&keys, Vec::new()).unwrap();
        let inside = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        tcsetwinsize(&inside, Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();

        let mut command = bench.program(std::env::current_exe().unwrap());
        command.args(puppet::ARGS).env("ROLE", "login-shell").env("WORDS", args.join("\n"));
        let end = || inside.try_clone().unwrap();
        let process = Process::start(command.stdin(end()).stdout(end()).stderr(end()));
        let screen = Watched::default();
        screen.fill_from(keys.try_clone().unwrap());
        Self { process, keys, screen, seen: 0 }
    }

    /// Waits for `text` to appear after what was last expected.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> &mut Self {
        self.seen = self.screen.find(text, self.seen);
        self
    }

    pub(crate) fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the conversation's prompt, and types a line at it.
    #[track_caller]
    pub(crate) fn enter(&mut self, line: &str) -> &mut Self {
        self.expect("> ").press(line).press("\r").expect("\n")
    }

    /// Every byte that has reached the terminal.
    pub(crate) fn screen(&self) -> String {
        self.screen.text()
    }

    pub(crate) fn exit_code(self) -> Option<i32> {
        self.process.finish().code
    }
}
