//! Puts a FUSE mount in the mount table, as root or through `fusermount3`.

use std::ffi::CString;
use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::fs::OFlags;
use rustix::io::{Errno, FdFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::device::Device;
use crate::options::{KERNEL_FLAGS, MountOptions};

/// A `fusermount3` that stays, to unmount once our end of the socket closes.
pub(crate) struct AutoUnmount {
    socket: UnixStream,
    helper: Child,
}

impl Drop for AutoUnmount {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.helper.wait();
    }
}

pub(crate) fn attach(
    mountpoint: &Path,
    options: &MountOptions,
    kernel_checks: bool,
) -> io::Result<(Device, Option<AutoUnmount>)> {
    let mut words = options.labels.clone();
    words.push(format!("subtype={}", options.subtype));
    words.extend(kernel_checks.then(|| "default_permissions".into()));
    words.extend((options.allow_other || options.allow_root).then(|| "allow_other".into()));
    if !options.auto_unmount {
        match mount_directly(mountpoint, options, &words.join(",")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            outcome => return outcome.map(|device| (device, None)),
        }
    }
    let flags = options.kernel_flags();
    for (set, cleared, flag) in KERNEL_FLAGS {
        // The helper's defaults are ours, and an old one knows few words.
        let is_default = MountOptions::default().kernel_flags().contains(*flag);
        if flags.contains(*flag) != is_default {
            words.push(if is_default { cleared } else { set }.to_string());
        }
    }
    words.push(format!("fsname={}", options.source.replace('\\', r"\\").replace(',', r"\,")));
    words.extend(options.auto_unmount.then(|| "auto_unmount".into()));
    mount_by_helper(mountpoint, &words.join(","), options.auto_unmount)
}

fn mount_directly(mountpoint: &Path, options: &MountOptions, words: &str) -> io::Result<Device> {
    let device = Device::open(OFlags::empty()).map_err(|errno| {
        let error = io::Error::from(errno);
        io::Error::new(error.kind(), format!("/dev/fuse: {error}"))
    })?;
    let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let data =
        CString::new(format!("fd={},rootmode=40000,user_id={uid},group_id={gid},{words}", device.0.as_raw_fd()))?;
    rustix::mount::mount(&options.source, mountpoint, "fuse", options.kernel_flags(), &*data)?;
    Ok(device)
}

/// Starts `fusermount3`, or its predecessor, with what `prepare` adds.
pub(super) fn start_helper(prepare: impl Fn(&mut Command) -> &mut Command) -> io::Result<Child> {
    let start = |program| {
        let mut command = Command::new(program);
        prepare(command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped())).spawn()
    };
    start("fusermount3")
        .or_else(|_| start("fusermount"))
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run fusermount3: {error}")))
}

#[allow(unsafe_code)]
fn mount_by_helper(mountpoint: &Path, words: &str, stays: bool) -> io::Result<(Device, Option<AutoUnmount>)> {
    let (socket, theirs) = UnixStream::pair()?;
    let number = theirs.as_raw_fd();
    let mut helper = start_helper(|command| {
        command.args(["-o", words, "--"]).arg(mountpoint).env("_FUSE_COMMFD", number.to_string());
        // SAFETY: the descriptor is open until the child has started, and `fcntl` is safe after a fork.
        unsafe {
            command.pre_exec(move || Ok(rustix::io::fcntl_setfd(BorrowedFd::borrow_raw(number), FdFlags::empty())?))
        }
    })?;
    drop(theirs);

    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut messages = RecvAncillaryBuffer::new(&mut room);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut messages, RecvFlags::CMSG_CLOEXEC)
    })?;
    let device = messages.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(Device),
        _ => None,
    });
    let mut complaint = String::new();
    if let (None, Some(errors)) = (&device, &mut helper.stderr) {
        errors.read_to_string(&mut complaint)?;
    }
    let helper = AutoUnmount { socket, helper };
    let device = device.ok_or_else(|| io::Error::other(complaint.trim_end()))?;
    Ok((device, stays.then_some(helper)))
}

/// Gives a mount the flags of `options`.
pub(crate) fn change_flags(mountpoint: &Path, options: &MountOptions) -> Result<(), Errno> {
    rustix::mount::mount_remount(mountpoint, options.kernel_flags(), "")
}
