//! Uses the kernel's counters to find out whether a command failed because its network is isolated.

use std::{collections::BTreeSet, fs, path::Path};

use super::{Hints, Obstacle};

/// Fragments of the messages that programs print when a host name or an address is unreachable.
const ERROR_FRAGMENTS: [&str; 10] = [
    "resol",
    "unreach",
    "connect",
    "dns",
    "eai_again",
    "enotfound",
    "not known",
    "no matching",
    "dial ",
    "unknownhost",
];

/// The kernel's counts of failed connection attempts in one network namespace.
#[derive(Default)]
pub(super) struct Attempts {
    /// Attempts to reach an address that has no route, or a name server that is not listening.
    unreachable: u64,
    /// TCP connections that were refused.
    refused: u64,
}

impl Attempts {
    /// Reads the counts from `folder`, which is a namespace's `/proc/net`.
    pub(super) fn read_from(folder: &Path) -> Self {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        let ipv4 = read("snmp");
        let ipv6 = read("snmp6");
        // `snmp` has a line of names above each line of values. `snmp6` has one name and one value
        // on each line.
        let ipv4_names = ipv4.lines().step_by(2).flat_map(str::split_whitespace);
        let ipv4_values = ipv4.lines().skip(1).step_by(2).flat_map(str::split_whitespace);
        let ipv6_counts = ipv6.lines().filter_map(|line| line.split_once(char::is_whitespace));
        let counts: Vec<_> = ipv4_names.zip(ipv4_values).chain(ipv6_counts).collect();
        let sum = |names: &[&str]| {
            let named = counts.iter().filter(|(name, _)| names.contains(name));
            named.filter_map(|(_, count)| count.trim().parse::<u64>().ok()).sum()
        };
        let unreachable = sum(&["OutNoRoutes", "Ip6OutNoRoutes", "NoPorts", "Udp6NoPorts"]);
        Self { unreachable, refused: sum(&["AttemptFails"]) }
    }
}

/// Returns the network restriction that the command ran into, if any. `sandbox_net` is the
/// `/proc/net` folder of the sandbox's network namespace.
pub(super) fn obstacle(
    hints: &Hints,
    output: &str,
    sandbox_net: &Path,
    has_failed: bool,
) -> Option<Obstacle> {
    let lower = output.to_ascii_lowercase();
    let is_silent = has_failed && output.trim().is_empty();
    if !is_silent && !ERROR_FRAGMENTS.iter().any(|fragment| lower.contains(fragment)) {
        return None;
    }
    let inside = listening_ports(sandbox_net);
    let outside = listening_ports("/proc/self/net".as_ref());
    let mentioned_port = |texts: &[&str], ports: BTreeSet<u16>| {
        let numbers = texts.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_digit()));
        numbers.filter_map(|number| number.parse().ok()).find(|port| ports.contains(port))
    };
    if hints.reach.has_network {
        return mentioned_port(&[&hints.script, output], &inside - &outside)
            .map(Obstacle::PortInside);
    }
    let now = Attempts::read_from(sandbox_net);
    let was_refused = now.refused > hints.attempts.refused;
    if now.unreachable > hints.attempts.unreachable {
        return Some(Obstacle::Network);
    }
    let texts = [&hints.script, output, &hints.proxies];
    mentioned_port(&texts, &outside - &inside).filter(|_| was_refused).map(Obstacle::PortOutside)
}

/// Returns the TCP ports that have a listener, according to the `/proc/net` at `folder`.
fn listening_ports(folder: &Path) -> BTreeSet<u16> {
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(folder.join(name)).unwrap_or_default());
    // The fourth column is the socket's state, and `0A` means that it is listening.
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
