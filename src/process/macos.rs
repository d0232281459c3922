//! What macOS says about this host and its processes.

use std::{ffi::CStr, ptr};

use super::ProcessInfo;

/// With this argument, `proc_pidinfo` also finds a process that has ended and is not yet reaped.
const INCLUDE_ZOMBIES: u64 = 1;

/// Describes this boot. macOS has no PID namespaces.
pub fn host() -> Option<String> {
    let mut boot = [0_u8; 64];
    let (name, mut size) = (c"kern.bootsessionuuid", boot.len());
    // SAFETY: the name is a C string, at most `size` bytes are written, and no new value is given.
    let code = unsafe { libc::sysctlbyname(name.as_ptr(), boot.as_mut_ptr().cast(), &mut size, ptr::null_mut(), 0) };
    let boot = CStr::from_bytes_until_nul(&boot).ok()?.to_str().ok()?;
    (code == 0 && !boot.is_empty()).then(|| boot.into())
}

pub fn info_of(pid: &str) -> Option<ProcessInfo> {
    let size = size_of::<libc::proc_bsdinfo>() as i32;
    // SAFETY: the structure holds only integers, and at most its size is written.
    let (info, written) = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let room = (&raw mut info).cast();
        let written = libc::proc_pidinfo(pid.parse().ok()?, libc::PROC_PIDTBSDINFO, INCLUDE_ZOMBIES, room, size);
        (info, written)
    };
    (written == size).then(|| ProcessInfo {
        started: format!("{}.{:06}", info.pbi_start_tvsec, info.pbi_start_tvusec),
        has_ended: info.pbi_status == libc::SZOMB,
    })
}
