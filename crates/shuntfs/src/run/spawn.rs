//! Making the command's process.
//!
//! Its exec must be examined like any later one. An ordinary program in a calm store needs nothing from the hooks,
//! and is started directly. For any other, a forked child loads the library first, which takes half a millisecond more.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use anyhow::Result;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::process::{Pid, WaitOptions};
use shunt_log::Stat;
use shunt_logfs::stores::warn;
use shunt_preload::protocol::CANNOT_RUN;
use shunt_preload::protocol::elf::Reader;
use shunt_preload::protocol::program::{ELF_MAGIC, Program, examine_elf};

use super::signals::{self, Original};
use super::{Arguments, untouched};

const NOT_FOUND: u8 = 127;

#[derive(Debug)]
pub struct NotStarted(OsString, io::Error);

impl NotStarted {
    pub fn exit_code(&self) -> u8 {
        if self.1.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", Path::new(&self.0).display(), self.1)
    }
}

impl std::error::Error for NotStarted {}

/// A command that is ready to start. It is never run if this is dropped.
pub struct Ready {
    name: OsString,
    way: Way,
}

enum Way {
    Direct(Exec),
    /// Down the line goes the word to start, and up it comes the errno of an exec that failed.
    Forked(Pid, UnixStream),
}

impl Ready {
    /// The process must have one thread. The `library` is `None` if it is at work here already.
    pub fn new(arguments: &Arguments, library: Option<CString>, is_calm: bool, signals: Original) -> Result<Self> {
        let name = arguments.command[0].clone();
        let ordinary = (is_calm && library.is_some()).then(|| find(&name).filter(|path| is_ordinary(path))).flatten();
        let words = [arguments.argv0.as_ref().unwrap_or(&name)].into_iter().chain(&arguments.command[1..]);
        let mut exec = Exec::new(ordinary.as_ref().map_or(&name, |path| path.as_os_str()), words, signals)?;
        if ordinary.is_some() {
            return Ok(Self { name, way: Way::Direct(exec) });
        }
        let (line, mut other_end) = UnixStream::pair()?;
        if let Some(child) = signals::fork().map_err(|error| NotStarted(name.clone(), error))? {
            return Ok(Self { name, way: Way::Forked(child, line) });
        }
        drop(line);
        library.iter().for_each(|library| load(library));
        if other_end.read_exact(&mut [0]).is_ok() {
            exec.perform();
            let _ = other_end.write_all(&exec.errno.to_ne_bytes());
        }
        // SAFETY: ends the process, and leaves all tidying to its parent.
        unsafe { libc::_exit(CANNOT_RUN.into()) }
    }

    pub fn start(self) -> Result<Pid> {
        let (child, errno) = match self.way {
            Way::Direct(mut exec) => (exec.vfork().map_err(|error| NotStarted(self.name.clone(), error))?, exec.errno),
            Way::Forked(child, mut line) => {
                let mut errno = [0; 4];
                // A process that has died instead has a status to show.
                let _ = line.write_all(&[0]).and_then(|()| line.read_exact(&mut errno));
                (child, i32::from_ne_bytes(errno))
            }
        };
        if errno == 0 {
            return Ok(child);
        }
        let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
        Err(NotStarted(self.name, io::Error::from_raw_os_error(errno)).into())
    }
}

/// The first file that `execvp` would try. The path has a slash.
fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let found = env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(name)).find(|it| it.exists());
    found.filter(|path| path.is_absolute())
}

fn is_ordinary(path: &Path) -> bool {
    let is_runnable = |stat: &Stat| stat.is_regular() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let is_there = |reader: &mut Reader, name: Range<u64>| {
        let loader = reader.bytes(name.start, (name.end - name.start) as usize).map(CStr::from_bytes_until_nul);
        loader.is_ok_and(|loader| loader.is_ok_and(|loader| rustix::fs::access(loader, Access::EXEC_OK).is_ok()))
    };
    let examine = |stat: Stat| {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let mut reader = Reader::new(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        let is_elf = reader.bytes(0, ELF_MAGIC.len()).ok()?.starts_with(ELF_MAGIC);
        // Without its loader, `execvp` would search on.
        (is_elf && reader.any_segment(libc::PT_INTERP, is_there)).then(|| examine_elf(&mut reader, &stat))
    };
    Stat::at(CWD, path, AtFlags::empty()).ok().filter(is_runnable).and_then(examine) == Some(Program::Hookable)
}

fn load(library: &CStr) {
    // SAFETY: the library's initialiser needs the process to have one thread, as a forked child has.
    unsafe {
        if libc::dlopen(library.as_ptr(), libc::RTLD_NOW).is_null() {
            warn(format_args!("cannot load its library: {}", CStr::from_ptr(libc::dlerror()).to_string_lossy()));
            libc::_exit(CANNOT_RUN.into());
        }
    }
}

/// An `execvp` that needs no more memory.
struct Exec {
    program: CString,
    _words: Vec<CString>,
    /// Of the words, and then null.
    addresses: Vec<*const c_char>,
    signals: Original,
    /// 0 until it has failed.
    errno: i32,
}

impl Exec {
    fn new<'a>(program: &OsStr, words: impl Iterator<Item = &'a OsString>, signals: Original) -> Result<Self> {
        let words = words.map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let addresses = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { program: CString::new(program.as_bytes())?, _words: words, addresses, signals, errno: 0 })
    }

    /// In the command's process.
    fn perform(&mut self) {
        untouched::restore();
        self.signals.restore();
        // SAFETY: the strings outlive the call, and their list ends with null.
        unsafe { libc::execvp(self.program.as_ptr(), self.addresses.as_ptr()) };
        self.errno = io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL);
    }

    /// Returns once a child that borrows this process's memory has performed it.
    fn vfork(&mut self) -> io::Result<Pid> {
        extern "C" fn child(exec: *mut c_void) -> c_int {
            // SAFETY: its owner is suspended.
            unsafe { &mut *exec.cast::<Exec>() }.perform();
            CANNOT_RUN.into()
        }
        // `execvp` copies the list to the stack if it has to ask a shell.
        let mut stack = Box::<[u128]>::new_uninit_slice(4096 + self.addresses.len());
        let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the child has a stack of its own, takes no lock, and changes nothing shared but the errno.
        let child = unsafe { libc::clone(child, top.cast(), flags, (&raw mut *self).cast()) };
        Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)
    }
}
