//! A logged file: a base, and pending writes over it. Each part uses only those after it:
//!
//! | part | job |
//! |---|---|
//! | `logged` | puts the parts together, and says what each operation takes |
//! | `landing`, `compact`, `mapping` | copy the file: into its base, into a new log, into its twin |
//! | `permission` | gets the right to read or change it, among hosts |
//! | `reader`, `refresh`, `neighbours` | lay the pending writes of all hosts over the base |
//! | `pending` | attaches to the writes on this host, and recovers them |
//! | `hosts` | publishes them |
//! | `write` | takes them, in rings and logs |
//! | `view` | indexes them |
//! | `base`, `twin`, `stored`, `freeing` | the real file, its mapped copy, all that is stored for it, and removing that |

mod base;
pub(crate) mod compact;
pub(crate) mod freeing;
mod hosts;
pub(crate) mod landing;
mod logged;
pub(crate) mod mapping;
mod neighbours;
mod pending;
pub(crate) mod permission;
mod reader;
mod refresh;
pub(crate) mod stored;
pub(crate) mod twin;
pub(crate) mod view;
pub(crate) mod write;

pub use base::{Attributes, Placeholder};
pub(crate) use logged::LoggedFile;
pub use reader::Progress;
