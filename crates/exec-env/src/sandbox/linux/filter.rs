//! The seccomp filter, which refuses the system calls that would get around the namespaces and
//! Landlock.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen,
    SeccompCmpOp::{self, Eq, MaskedEq, Ne},
    SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
};

/// The system calls that are refused whatever their arguments.
const FORBIDDEN: [libc::c_long; 16] = [
    // An io_uring can create sockets without any system call that the filter could see.
    libc::SYS_io_uring_setup,
    // The user's keyrings are not files, and no namespace hides them.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // A file handle opens its file even if a mount hides that file.
    libc::SYS_open_by_handle_at,
    // A command could regain the right to make these calls by creating a nested user namespace.
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_tree,
    libc::SYS_pivot_root,
    libc::SYS_umount2,
    // These calls inspect the kernel and other processes.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
];

/// Compiles the filter. Refused calls fail with `EPERM`.
pub(super) fn compile(allows_unix_sockets: bool) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::from(FORBIDDEN.map(|call| (call, Vec::new())));

    // Only these socket families are allowed. Others, such as the one that reaches a hypervisor,
    // ignore the network namespace.
    let mut families = vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    if allows_unix_sockets {
        families.push(libc::AF_UNIX);
    } else {
        // A datagram socket from `socketpair` can still send to any address. For Unix sockets,
        // `SOCK_RAW` means the same as `SOCK_DGRAM`.
        let pairs = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| rule(1, MaskedEq(0xf), [kind]));
        rules.insert(libc::SYS_socketpair, pairs.into_iter().collect::<Result<_, _>>()?);
    }
    rules.insert(libc::SYS_socket, vec![rule(0, Ne, families)?]);

    // These requests can type into a terminal.
    let input_injection =
        [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule(1, Eq, [request as i32]));
    rules.insert(libc::SYS_ioctl, input_injection.into_iter().collect::<Result<_, _>>()?);

    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?;
    Ok(REFUSE_X32.into_iter().chain(BpfProgram::try_from(filter)?).collect())
}

/// Returns a rule that matches if `comparison` holds between the argument at `argument_index` and
/// every one of `values`.
fn rule(
    argument_index: u8,
    comparison: SeccompCmpOp,
    values: impl IntoIterator<Item = i32>,
) -> Result<SeccompRule, BackendError> {
    // The kernel reads only the low 32 bits of these arguments, so the filter must ignore the rest
    // too.
    let condition = |value: i32| {
        SeccompCondition::new(
            argument_index,
            SeccompCmpArgLen::Dword,
            comparison.clone(),
            value as u64,
        )
    };
    SeccompRule::new(values.into_iter().map(condition).collect::<Result<_, _>>()?)
}

/// Instructions that refuse every call of the x32 ABI. That ABI reports the same architecture as
/// x86-64, but has its own numbers for all the calls above.
const REFUSE_X32: [sock_filter; 3] = [
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
    instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 0x4000_0000, 1),
    instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
];

const fn instruction(code: u32, operand: u32, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k: operand }
}
