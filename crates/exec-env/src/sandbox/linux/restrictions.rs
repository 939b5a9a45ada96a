//! What the command gives up for good: privileges, descriptors, writes and system calls.
//!
//! Read-only mounts stop writes to files, but not to pipes and sockets. Landlock does, and it also
//! keeps the command from tracing any process but its own. All but `new` runs after `fork`.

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

pub(super) struct Restrictions {
    ruleset: Option<RulesetCreated>,
    writes: BitFlags<AccessFs>,
    filter: BpfProgram,
    has_input: bool,
}

impl Restrictions {
    pub(super) fn new(has_input: bool) -> io::Result<Self> {
        // The first version of Landlock forbids all renames between folders, which breaks builds.
        let basic = AccessFs::from_write(ABI::V2);
        let full = AccessFs::from_write(ABI::V9);
        // Signals are left to the process namespace, so that a command can stop another's job.
        let (ruleset, writes) = match ruleset(full, Some(Scope::AbstractUnixSocket.into())) {
            Ok(ruleset) => (Ok(ruleset), full),
            Err(_) => (ruleset(basic, None), basic),
        };
        let ruleset = ruleset.map_err(|_| io::Error::other("it takes Landlock and Linux 5.19"))?;
        // Where Landlock cannot tell the sandbox's Unix sockets from the host's, it gets none.
        let filter = filter::compile(writes.contains(AccessFs::ResolveUnix));
        let filter = filter.map_err(io::Error::other)?;
        Ok(Self { ruleset: Some(ruleset), writes, filter, has_input })
    }

    pub(super) fn apply<'a>(&mut self, writable: impl Iterator<Item = &'a CStr>) -> io::Result<()> {
        // The `/dev/null` that we were given is on the host's mount, where root could change its mode.
        let null = open(c"/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        sys::pass_on_only_stdio((!self.has_input).then(|| null.as_fd()))?;

        let mut ruleset = self.ruleset.take().ok_or(Errno::BADF)?;
        let devices = (c"/dev", self.writes & (AccessFs::WriteFile | AccessFs::IoctlDev));
        for (path, mut rights) in writable.map(|root| (root, self.writes)).chain([devices]) {
            let place = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            if FileType::from_raw_mode(fstat(&place)?.st_mode) != FileType::Directory {
                rights &= AccessFs::from_file(ABI::V9);
            }
            ruleset = ruleset.add_rule(PathBeneath::new(place, rights)).map_err(last_error)?;
        }
        ruleset.restrict_self().map_err(last_error)?;
        drop_privileges()?;
        seccompiler::apply_filter(&self.filter).map_err(last_error)
    }
}

fn ruleset(
    writes: BitFlags<AccessFs>,
    scopes: Option<BitFlags<Scope>>,
) -> Result<RulesetCreated, RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    scopes.into_iter().try_fold(strict.handle_access(writes)?, Ruleset::scope)?.create()
}

/// Root keeps only its say over files of any owner, which the mounts still bound.
fn drop_privileges() -> io::Result<()> {
    let over_files = CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::CHOWN;
    let kept = capabilities(None)?.permitted & over_files;
    let inheritable = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    // Without this, `exec` would give root all the rest back.
    Ok(set_no_new_privs(true)?)
}

/// Wrapping the library's own error would allocate.
fn last_error<E>(_: E) -> io::Error {
    io::Error::last_os_error()
}
