//! What /proc says about this host and its processes. A system without it gives no answer.

use std::fs;

use super::ProcessInfo;

/// Describes this boot and these namespaces.
pub fn host() -> Option<String> {
    // A /proc from another PID namespace would describe other processes under our numbers.
    fs::read_link("/proc/self").ok().filter(|pid| pid.to_str() == Some(&std::process::id().to_string()))?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespaces = (fs::read_link("/proc/self/ns/pid").ok()?, fs::read_link("/proc/self/ns/time").ok());
    Some(format!("{boot}{namespaces:?}"))
}

pub fn info_of(pid: &str) -> Option<ProcessInfo> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The command's name comes before, in parentheses, and may hold anything.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (state, threads, started) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
    // The state is that of the first thread, which others may outlive.
    Some(ProcessInfo { started: started.into(), has_ended: matches!(state, "Z" | "X") && threads == "1" })
}
