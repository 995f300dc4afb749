//! Lets a layer write out only the operations that it changes.

/// Inside `impl FileSystem`, passes the named methods unchanged to the file system in a field:
/// `forward!(lower: read, write, statfs);`. The layer's `File` and `Dir` must be that one's.
#[macro_export]
macro_rules! forward {
    ($lower:ident: $($method:ident),+ $(,)?) => {
        $($crate::forward!(@ $lower $method);)+
    };
    // The common shape: a caller, an inode, and a result.
    (@ $lower:ident $method:ident ($($name:ident: $type:ty),*) -> $result:ty) => {
        fn $method(&self, caller: &$crate::vfs::Caller, ino: u64, $($name: $type),*) -> $crate::vfs::Result<$result> {
            self.$lower.$method(caller, ino, $($name),*)
        }
    };
    (@ $lower:ident $method:ident raw ($($name:ident: $type:ty),*) -> $result:ty) => {
        fn $method(&self, $($name: $type),*) -> $result {
            self.$lower.$method($($name),*)
        }
    };
    (@ $l:ident policy) => { $crate::forward!(@ $l policy raw () -> $crate::vfs::Policy); };
    (@ $l:ident mounted) => {
        $crate::forward!(@ $l mounted raw (kernel: std::sync::Arc<dyn $crate::vfs::Invalidator>) -> ());
    };
    (@ $l:ident forget) => { $crate::forward!(@ $l forget raw (ino: u64, count: u64) -> ()); };
    (@ $l:ident inode_number) => { $crate::forward!(@ $l inode_number raw (ino: u64) -> u64); };
    (@ $l:ident release) => { $crate::forward!(@ $l release raw (ino: u64, file: &Self::File) -> ()); };
    (@ $l:ident read_link) => { $crate::forward!(@ $l read_link () -> Vec<u8>); };
    (@ $l:ident access) => { $crate::forward!(@ $l access (wanted: $crate::vfs::Access) -> ()); };
    (@ $l:ident remove_dir) => { $crate::forward!(@ $l remove_dir (name: &std::ffi::OsStr) -> ()); };
    (@ $l:ident lookup) => {
        $crate::forward!(@ $l lookup (name: &std::ffi::OsStr) -> $crate::vfs::Entry);
    };
    (@ $l:ident getattr) => {
        $crate::forward!(@ $l getattr (file: Option<&Self::File>) -> $crate::vfs::Attr);
    };
    (@ $l:ident backing_file) => {
        fn backing_file<'a>(&self, file: &'a Self::File) -> Option<std::os::fd::BorrowedFd<'a>> {
            self.$l.backing_file(file)
        }
    };
    (@ $l:ident read) => {
        $crate::forward!(@ $l read (file: &Self::File, offset: u64, buffer: &mut [u8]) -> usize);
    };
    (@ $l:ident write) => {
        $crate::forward!(@ $l write
            (file: &Self::File, offset: u64, data: &[u8], flags: $crate::vfs::WriteFlags) -> usize);
    };
    (@ $l:ident flush) => { $crate::forward!(@ $l flush (file: &Self::File, owner: u64) -> ()); };
    (@ $l:ident sync) => { $crate::forward!(@ $l sync (file: &Self::File, data_only: bool) -> ()); };
    (@ $l:ident allocate) => {
        $crate::forward!(@ $l allocate
            (file: &Self::File, offset: u64, length: u64, mode: $crate::vfs::FallocateFlags) -> ());
    };
    (@ $l:ident seek) => {
        $crate::forward!(@ $l seek (file: &Self::File, offset: u64, what: $crate::vfs::Seek) -> u64);
    };
    (@ $l:ident copy_range) => {
        $crate::forward!(@ $l copy_range raw (
            caller: &$crate::vfs::Caller,
            from: (u64, &Self::File, u64),
            to: (u64, &Self::File, u64),
            length: usize
        ) -> $crate::vfs::Result<usize>);
    };
    (@ $l:ident locks) => {
        $crate::forward!(@ $l test_lock raw (ino: u64, file: &Self::File, lock: &$crate::vfs::Lock)
            -> $crate::vfs::Result<Option<$crate::vfs::Lock>>);
        $crate::forward!(@ $l try_lock raw (ino: u64, file: &Self::File, lock: &$crate::vfs::Lock)
            -> $crate::vfs::Result<()>);
        $crate::forward!(@ $l try_flock raw (ino: u64, file: &Self::File, kind: $crate::vfs::LockKind)
            -> $crate::vfs::Result<()>);
    };
    (@ $l:ident open_dir) => { $crate::forward!(@ $l open_dir () -> $crate::vfs::OpenedDir<Self::Dir>); };
    (@ $l:ident read_dir) => {
        $crate::forward!(@ $l read_dir
            (dir: &mut Self::Dir, offset: u64, listing: &mut dyn $crate::vfs::Listing) -> ());
    };
    (@ $l:ident sync_dir) => { $crate::forward!(@ $l sync_dir () -> ()); };
    (@ $l:ident statfs) => { $crate::forward!(@ $l statfs () -> $crate::vfs::StatFs); };
    (@ $l:ident get_xattr) => { $crate::forward!(@ $l get_xattr (name: &std::ffi::OsStr) -> Vec<u8>); };
    (@ $l:ident list_xattrs) => { $crate::forward!(@ $l list_xattrs () -> Vec<u8>); };
    (@ $l:ident set_xattr) => {
        $crate::forward!(@ $l set_xattr
            (name: &std::ffi::OsStr, value: &[u8], flags: $crate::vfs::XattrFlags) -> ());
    };
    (@ $l:ident remove_xattr) => { $crate::forward!(@ $l remove_xattr (name: &std::ffi::OsStr) -> ()); };
}
