use std::fs;

/// What this process holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Gauges {
    pub(crate) tasks: usize,
    pub(crate) descriptors: usize,
    pub(crate) children: usize,
    pub(crate) resident_kib: usize,
}

impl Gauges {
    pub(crate) fn read() -> Self {
        let parent = format!("PPid:\t{}\n", std::process::id());
        let statuses = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|it| fs::read_to_string(it.path().join("status")));
        let status = fs::read_to_string("/proc/self/status").unwrap();
        Self {
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            children: statuses.flatten().filter(|status| status.contains(&parent)).count(),
            resident_kib: status
                .split("VmRSS:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .parse()
                .unwrap(),
        }
    }
}
