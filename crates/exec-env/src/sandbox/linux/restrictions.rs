//! Permanently restricts a command's privileges, file descriptors, writes and system calls.
//!
//! Read-only mounts stop writes to files, but not to pipes and sockets. Landlock stops those too,
//! and it also keeps the command from tracing any process but its own.
//!
//! Everything here except [`Restrictions::new`] runs after `fork`.

use std::{ffi::CStr, io, os::fd::AsFd};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::{
    fs::{FileType, Mode, OFlags, fstat, open},
    io::Errno,
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs},
};
use seccompiler::BpfProgram;

use super::{filter, sys};
use crate::process::Stdin;

pub(super) struct Restrictions {
    /// The Landlock ruleset, until [`apply`](Self::apply) consumes it.
    ruleset: Option<RulesetCreated>,
    /// The kinds of write that the ruleset restricts on this kernel.
    write_rights: BitFlags<AccessFs>,
    filter: BpfProgram,
    stdin: Stdin,
}

impl Restrictions {
    pub(super) fn new(stdin: Stdin) -> io::Result<Self> {
        // Version 2 is the minimum, because the first version of Landlock forbids all renames
        // between folders, which breaks builds.
        let basic = AccessFs::from_write(ABI::V2);
        let full = AccessFs::from_write(ABI::V9);
        // Signals are limited by the PID namespace and not by Landlock, so that one command can
        // stop a job that another started.
        let (ruleset, write_rights) =
            match create_ruleset(full, Some(Scope::AbstractUnixSocket.into())) {
                Ok(ruleset) => (Ok(ruleset), full),
                Err(_) => (create_ruleset(basic, None), basic),
            };
        let ruleset = ruleset.map_err(|_| io::Error::other("it takes Landlock and Linux 5.19"))?;
        // If Landlock cannot tell the sandbox's Unix sockets from the host's, the command may not
        // create any.
        let filter = filter::compile(write_rights.contains(AccessFs::ResolveUnix));
        let filter = filter.map_err(io::Error::other)?;
        Ok(Self { ruleset: Some(ruleset), write_rights, filter, stdin })
    }

    /// Restricts the current process, so that it can write only under the `writable` paths and to
    /// devices.
    pub(super) fn apply<'a>(&mut self, writable: impl Iterator<Item = &'a CStr>) -> io::Result<()> {
        // `/dev/null` is opened again, because the inherited one is on the host's mount, where root
        // could change its mode.
        let null = open(c"/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        sys::pass_on_only_stdio((self.stdin == Stdin::Closed).then(|| null.as_fd()))?;

        let mut ruleset = self.ruleset.take().ok_or(Errno::BADF)?;
        let devices = (c"/dev", self.write_rights & (AccessFs::WriteFile | AccessFs::IoctlDev));
        for (path, mut rights) in writable.map(|root| (root, self.write_rights)).chain([devices]) {
            let path_fd = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            if FileType::from_raw_mode(fstat(&path_fd)?.st_mode) != FileType::Directory {
                rights &= AccessFs::from_file(ABI::V9);
            }
            ruleset = ruleset.add_rule(PathBeneath::new(path_fd, rights)).map_err(last_error)?;
        }
        if self.stdin == Stdin::Terminal {
            // The terminal is in the host's `/dev`, so `/dev/stderr` needs a rule of its own.
            let rule = PathBeneath::new(rustix::stdio::stdin(), devices.1);
            ruleset = ruleset.add_rule(rule).map_err(last_error)?;
        }
        ruleset.restrict_self().map_err(last_error)?;
        drop_privileges()?;
        seccompiler::apply_filter(&self.filter).map_err(last_error)
    }
}

/// Creates a Landlock ruleset. Fails if the kernel does not support all of these rights and scopes.
fn create_ruleset(
    write_rights: BitFlags<AccessFs>,
    scopes: Option<BitFlags<Scope>>,
) -> Result<RulesetCreated, RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = strict.handle_access(write_rights)?;
    if let Some(scopes) = scopes {
        ruleset = ruleset.scope(scopes)?;
    }
    ruleset.create()
}

/// Drops every capability except those that let root work on files of any owner. The mounts still
/// limit which files those are.
fn drop_privileges() -> io::Result<()> {
    let file_capabilities =
        CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::CHOWN;
    let kept = capabilities(None)?.permitted & file_capabilities;
    let inheritable = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    // Without this, `exec` would give root all the other capabilities back.
    Ok(set_no_new_privs(true)?)
}

/// Replaces a library's error with the last OS error, because wrapping the library's error would
/// allocate.
fn last_error<E>(_: E) -> io::Error {
    io::Error::last_os_error()
}
