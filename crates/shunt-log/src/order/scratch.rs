//! A control file of its own, for testing a part without the others.

use alloc::string::ToString;
use alloc::sync::Arc;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::OFlags;

use super::Control;
use crate::format::label::Label;
use crate::format::placeholder::FileId;
use crate::layout::{Area, Options, Root};
use crate::sys::write_full;

pub struct Scratch {
    pub control: Arc<Control>,
    _store: tempfile::TempDir,
}

impl Scratch {
    /// Its rings hold four records.
    pub fn new() -> Self {
        let store = tempfile::tempdir().unwrap();
        let root = Arc::new(Root::open(store.path().as_os_str().as_bytes(), Options::default()).unwrap());
        let area = Arc::new(Area::open(root.clone(), rustix::process::geteuid().as_raw(), false, true).unwrap());
        let (host, file) = (area.host(false).unwrap(), FileId::generate(root.boot));
        let (fd, stat) = host.files().unwrap().create(&file.to_string()).unwrap();
        let own = stat.identity;
        let label = Label { file, placeholder: own, own, session: 0, ring_bytes: 4096, ring_records: 4 };
        write_full(&fd, &[&label.first_page(root.boot, stat.mount)], 0).unwrap();
        Self { control: Control::map(&area, &host, fd, label).unwrap(), _store: store }
    }

    /// The control file as another process has it. Dropping that is the process's death.
    pub fn other_process(&self) -> Arc<Control> {
        let Control { area, host, label, .. } = &*self.control;
        let fd = host.files().unwrap().open(&label.file.to_string(), OFlags::RDWR).unwrap();
        Control::map(area, host, fd, *label).unwrap()
    }
}
