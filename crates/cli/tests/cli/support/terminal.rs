//! Runs the binary in a real pseudo-terminal, types keys into it and reads its screen.

use std::{fs::File, io::Write};

use rustix::{
    fs::{Mode, OFlags},
    io::{FdFlags, fcntl_setfd},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{LocalModes, OptionalActions, Winsize, tcsetwinsize},
};

use super::{Bench, Watched, child, process::Process};

const COLUMNS: u16 = 200;

/// A running `turnstep` and its pseudo-terminal.
pub(crate) struct Terminal {
    process: Process,
    /// The master side of the pseudo-terminal.
    master: File,
    /// Every byte that has reached the terminal.
    screen: Watched<Vec<u8>>,
    /// The offset in `screen` at which the last expected text ends.
    seen: usize,
}

impl Terminal {
    pub(crate) fn open(bench: &Bench, args: &[&str]) -> Self {
        let master = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let name = ptsname(&master, Vec::new()).unwrap();
        let slave = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        tcsetwinsize(&slave, Winsize { ws_row: 50, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();

        let mut command = bench.program(std::env::current_exe().unwrap());
        command.args(child::ARGS).env("ROLE", "login-shell").env("TURNSTEP_ARGS", args.join("\n"));
        let stream = || slave.try_clone().unwrap();
        let process = Process::start(command.stdin(stream()).stdout(stream()).stderr(stream()));
        let screen = Watched::default();
        screen.fill_from(master.try_clone().unwrap());
        Self { process, master, screen, seen: 0 }
    }

    /// Waits for `text` to appear after what was last expected.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> &mut Self {
        self.seen = self.screen.find(text, self.seen);
        self
    }

    pub(crate) fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the conversation's prompt, and types a line at it.
    #[track_caller]
    pub(crate) fn enter(&mut self, line: &str) -> &mut Self {
        self.expect("> ").press(line).press("\r").expect("\n")
    }

    /// Returns everything that has reached the terminal, including escape codes.
    pub(crate) fn screen(&self) -> String {
        self.screen.text()
    }

    /// Returns what a person saw at the moment when the last expected text appeared.
    pub(crate) fn transcript(&self) -> String {
        let screen = self.rendered();
        let rows = screen.screen().contents();
        // The rows before this were printed by the test harness.
        rows[rows.find("session ").unwrap_or(0)..]
            .lines()
            .map(|row| format!("{}\n", row.trim_end()))
            .collect()
    }

    /// Returns the colour of the first row that starts with `text`, after its indent.
    pub(crate) fn colour_of(&self, text: &str) -> vt100::Color {
        let screen = self.rendered();
        let mut rows = (0..).zip(screen.screen().rows(0, COLUMNS));
        let (row, line) = rows.find(|(_, line)| line.trim_start().starts_with(text)).unwrap();
        screen.screen().cell(row, line.find(text).unwrap() as u16).unwrap().fgcolor()
    }

    fn rendered(&self) -> vt100::Parser {
        let mut parser =
            vt100::Parser::new(500.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
        self.screen.with(|bytes| parser.process(&bytes[..self.seen]));
        parser
    }

    /// Pastes as a terminal does, which marks the text only if the program has asked for that.
    pub(crate) fn paste(&mut self, text: &str) -> &mut Self {
        let (keys, is_marked) =
            (text.replace('\n', "\r"), self.rendered().screen().bracketed_paste());
        self.press(&if is_marked { format!("\x1b[200~{keys}\x1b[201~") } else { keys })
    }

    /// Returns whether the terminal's modes are as a shell expects them.
    pub(crate) fn is_restored(&self) -> bool {
        let modes = rustix::termios::tcgetattr(&self.master).unwrap().local_modes;
        modes.contains(LocalModes::ICANON | LocalModes::ECHO)
    }

    /// Does what a shell does between Ctrl-Z and `fg`.
    pub(crate) fn suspend_and_resume(&mut self) -> &mut Self {
        let mut modes = rustix::termios::tcgetattr(&self.master).unwrap();
        modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        rustix::termios::tcsetattr(&self.master, OptionalActions::Now, &modes).unwrap();
        self.process.signal(rustix::process::Signal::CONT);
        self
    }

    pub(crate) fn exit_code(self) -> Option<i32> {
        self.process.finish().code
    }
}
