//! The system calls that would reach past the namespaces and Landlock.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen,
    SeccompCmpOp::{self, Eq, MaskedEq, Ne},
    SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
};

const FORBIDDEN: [libc::c_long; 16] = [
    // A ring makes sockets with no system call that we could see.
    libc::SYS_io_uring_setup,
    // The user's keyrings are not files, and no namespace hides them.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // A handle opens a file whatever covers it.
    libc::SYS_open_by_handle_at,
    // A nested user namespace would grant these again.
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_tree,
    libc::SYS_pivot_root,
    libc::SYS_umount2,
    // These look into the kernel and other processes.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
];

pub(super) fn compile(has_unix_sockets: bool) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::from(FORBIDDEN.map(|call| (call, Vec::new())));

    // Other families, such as the one that reaches a hypervisor, ignore the network namespace.
    let mut families = vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    if has_unix_sockets {
        families.push(libc::AF_UNIX);
    } else {
        // One of a pair of datagram sockets can still send to any address. Raw means the same.
        let pairs = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| rule(1, MaskedEq(0xf), [kind]));
        rules.insert(libc::SYS_socketpair, pairs.into_iter().collect::<Result<_, _>>()?);
    }
    rules.insert(libc::SYS_socket, vec![rule(0, Ne, families)?]);

    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule(1, Eq, [request as i32]));
    rules.insert(libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?);

    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?;
    Ok(REFUSE_X32.into_iter().chain(BpfProgram::try_from(filter)?).collect())
}

/// Matches if the argument at `place` compares so with all of `values`.
fn rule(
    place: u8,
    comparison: SeccompCmpOp,
    values: impl IntoIterator<Item = i32>,
) -> Result<SeccompRule, BackendError> {
    // The kernel reads only 32 bits of these arguments, so the rest must not count here either.
    let condition = |value: i32| {
        SeccompCondition::new(place, SeccompCmpArgLen::Dword, comparison.clone(), value as u64)
    };
    SeccompRule::new(values.into_iter().map(condition).collect::<Result<_, _>>()?)
}

/// The x32 interface passes for x86-64, but has numbers of its own for all the calls above.
const REFUSE_X32: [sock_filter; 3] = [
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
    instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 0x4000_0000, 1),
    instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
];

const fn instruction(code: u32, operand: u32, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k: operand }
}
