//! Asks the kernel whether a command ran into the edge of its network.

use std::{collections::BTreeSet, fs, path::Path};

use super::{Hints, Obstacle};

/// Parts of what programs say when a name or an address is out of reach.
const COMPLAINTS: [&str; 10] = [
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

/// What the kernel has counted in one network namespace, as `/proc/net` gives it.
#[derive(Default)]
pub(super) struct Attempts {
    /// To an address with no route, or to a name server that is not there.
    astray: u64,
    refused: u64,
}

impl Attempts {
    pub(super) fn counted_in(folder: &Path) -> Self {
        let [four, six] =
            ["snmp", "snmp6"].map(|it| fs::read_to_string(folder.join(it)).unwrap_or_default());
        // One has a line of names above each line of numbers, and the other a pair on each line.
        let above = four.lines().step_by(2).flat_map(str::split_whitespace);
        let below = four.lines().skip(1).step_by(2).flat_map(str::split_whitespace);
        let pairs = six.lines().filter_map(|line| line.split_once(char::is_whitespace));
        let counts: Vec<_> = above.zip(below).chain(pairs).collect();
        let sum = |names: &[&str]| {
            let named = counts.iter().filter(|(name, _)| names.contains(name));
            named.filter_map(|(_, count)| count.trim().parse::<u64>().ok()).sum()
        };
        let astray = sum(&["OutNoRoutes", "Ip6OutNoRoutes", "NoPorts", "Udp6NoPorts"]);
        Self { astray, refused: sum(&["AttemptFails"]) }
    }
}

pub(super) fn obstacle(
    hints: &Hints,
    output: &str,
    inside: &Path,
    has_failed: bool,
) -> Option<Obstacle> {
    let lower = output.to_ascii_lowercase();
    let is_silent = has_failed && output.trim().is_empty();
    if !is_silent && !COMPLAINTS.iter().any(|it| lower.contains(it)) {
        return None;
    }
    let (within, outside) = (listening(inside), listening("/proc/self/net".as_ref()));
    let named = |texts: &[&str], ports: BTreeSet<u16>| {
        let numbers = texts.iter().flat_map(|it| it.split(|c: char| !c.is_ascii_digit()));
        numbers.filter_map(|it| it.parse().ok()).find(|port| ports.contains(port))
    };
    if hints.reach.has_network {
        return named(&[&hints.script, output], &within - &outside).map(Obstacle::PortInside);
    }
    let (now, only_outside) = (Attempts::counted_in(inside), &outside - &within);
    let was_refused = now.refused > hints.attempts.refused;
    if now.astray > hints.attempts.astray {
        return Some(Obstacle::Network);
    }
    let texts = [&hints.script, output, &hints.proxies];
    named(&texts, only_outside).filter(|_| was_refused).map(Obstacle::PortOutside)
}

fn listening(folder: &Path) -> BTreeSet<u16> {
    let tables = ["tcp", "tcp6"].map(|it| fs::read_to_string(folder.join(it)).unwrap_or_default());
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|it| it.lines()).filter_map(port).collect()
}
