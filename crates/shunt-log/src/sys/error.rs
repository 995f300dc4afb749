//! The crate's one error type.

use alloc::format;
use alloc::string::String;
use core::fmt;

use rustix::io::Errno;

pub type Result<T> = core::result::Result<T, Error>;

/// Why an operation on the store failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// The errno says it all, as it would on any file system.
    Os(Errno),
    /// The errno needs a sentence, which a door shows beside the file's name.
    Explained(Errno, String),
    /// Stored bytes fail their checks. Programs see EIO.
    Damaged(String),
}

impl Error {
    /// A flattening has overtaken the operation. The handle looks at the file again, so no caller sees this.
    pub(crate) const OVERTAKEN: Self = Self::Os(Errno::RESTART);

    pub fn errno(&self) -> Errno {
        match self {
            Self::Os(errno) | Self::Explained(errno, _) => *errno,
            Self::Damaged(_) => Errno::IO,
        }
    }

    /// Whether the disk or the quota has no room.
    pub fn is_full(&self) -> bool {
        matches!(self.errno(), Errno::NOSPC | Errno::DQUOT)
    }

    /// Whether the user needs more than the errno to understand this.
    pub fn needs_message(&self) -> bool {
        matches!(self, Self::Explained(..) | Self::Damaged(_))
    }

    pub(crate) fn explained(errno: Errno, why: impl fmt::Display) -> Self {
        Self::Explained(errno, format!("{why}"))
    }

    pub(crate) fn damaged(what: impl fmt::Display) -> Self {
        Self::Damaged(format!("{what}"))
    }

    /// Says what was being done, if only an errno is known.
    pub(crate) fn during(self, action: impl fmt::Display) -> Self {
        match self {
            Self::Os(errno) if errno != Errno::RESTART => {
                Self::Explained(errno, format!("{action}: {}", Self::Os(errno)))
            }
            other => other,
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Os(errno)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Os(errno) => match describe(*errno) {
                Some(text) => f.write_str(text),
                None => write!(f, "error {}", errno.raw_os_error()),
            },
            Self::Explained(_, why) => f.write_str(why),
            Self::Damaged(what) => write!(f, "damaged: {what}"),
        }
    }
}

impl core::error::Error for Error {}

/// The tries of a step that fails only when another process has got ahead. After them comes [`gave_up`].
pub(crate) const ATTEMPTS: core::ops::Range<u32> = 0..1 << 20;

#[cold]
pub(crate) fn gave_up(action: &str) -> Error {
    Error::explained(Errno::BUSY, format_args!("gave up {action}, because others kept changing the file"))
}

/// `strerror` may allocate and lock, so the errors that storage gives are spelled out here.
fn describe(errno: Errno) -> Option<&'static str> {
    Some(match errno {
        Errno::ACCESS => "Permission denied",
        Errno::AGAIN => "Resource temporarily unavailable",
        Errno::BUSY => "Device or resource busy",
        Errno::DQUOT => "Disk quota exceeded",
        Errno::EXIST => "File exists",
        Errno::FBIG => "File too large",
        Errno::INVAL => "Invalid argument",
        Errno::IO => "Input/output error",
        Errno::ISDIR => "Is a directory",
        Errno::LOOP => "Too many levels of symbolic links",
        Errno::MFILE => "Too many open files",
        Errno::NAMETOOLONG => "File name too long",
        Errno::NOENT => "No such file or directory",
        Errno::NOLCK => "No locks available",
        Errno::NOMEM => "Cannot allocate memory",
        Errno::NOSPC => "No space left on device",
        Errno::NOSYS => "Function not implemented",
        Errno::NOTCONN => "Transport endpoint is not connected",
        Errno::NOTDIR => "Not a directory",
        Errno::OPNOTSUPP => "Operation not supported",
        Errno::PERM => "Operation not permitted",
        Errno::ROFS => "Read-only file system",
        Errno::STALE => "Stale file handle",
        _ => return None,
    })
}

/// Turns the expected failure of an operation into `None`.
pub(crate) trait Tolerate<T> {
    fn tolerate(self, errno: Errno) -> Result<Option<T>>;
}

impl<T, E: Into<Error>> Tolerate<T> for core::result::Result<T, E> {
    fn tolerate(self, errno: Errno) -> Result<Option<T>> {
        match self.map_err(Into::into) {
            Ok(value) => Ok(Some(value)),
            Err(Error::Os(actual)) if actual == errno => Ok(None),
            Err(other) => Err(other),
        }
    }
}
