//! What the command inherits: its descriptors, and an environment with the library in it.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{env, io};

use anyhow::{Result, ensure};
use shunt_log::admin::{self, Facts};
use shunt_log::{Sharing, Store};
use shunt_logfs::stores;
use shunt_logfs::{Duties, Hosts, SyncUrl};
use shunt_preload::protocol::config::{Config, Guard, HostsConfig, MAX_STORES, StoreConfig, VARIABLE};
use shunt_preload::protocol::launch::Launch;
use shunt_preload::protocol::{LIBRARY_NAME, is_library, preloads};

use super::stats::Counters;
use super::{Arguments, library};

/// The descriptors that `shunt run` was started with, but for its standard error.
/// They are the command's: a pipe or a lock among them must go when the command closes it.
pub struct Inherited(Vec<i32>);

impl Inherited {
    pub fn list() -> Self {
        let names: Vec<_> =
            std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        let numbers = names.iter().filter_map(|name| name.to_str()?.parse().ok());
        // SAFETY: asks for a descriptor's flags, and no more.
        Self(numbers.filter(|&fd| fd > libc::STDERR_FILENO && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0).collect())
    }

    /// For the process that inherited them. Its `fcntl` locks do not pass to the command, and any close might drop them.
    pub fn close_unless_locked(self) {
        let has_lock = |fd: &i32| {
            // SAFETY: it is open, and only looked at.
            let is_file = shunt_log::Stat::of(unsafe { BorrowedFd::borrow_raw(*fd) }).is_ok_and(|it| it.is_regular());
            is_file && std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).is_ok_and(|it| it.contains(" POSIX "))
        };
        if !self.0.iter().chain(&[libc::STDIN_FILENO, libc::STDOUT_FILENO]).any(has_lock) {
            self.close();
        }
    }

    pub fn close(self) {
        for fd in self.0 {
            // SAFETY: nothing in this program owns an inherited descriptor.
            unsafe { libc::close(fd) };
        }
        if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
            for fd in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
                // SAFETY: both stay open. It goes through libc, whose hooks may know the old ones.
                unsafe { libc::dup2(null.as_raw_fd(), fd) };
            }
        }
    }
}

pub struct Prepared {
    /// `None` inside another `shunt run`, whose library is at work in this process already.
    pub library: Option<CString>,
    /// That other `shunt run` keeps the same store for this host.
    pub has_envoy: bool,
}

/// Sets the job's environment. The process must still have one thread.
pub fn prepare(
    arguments: &Arguments,
    store: &Store,
    (duties, may_keep_writes): (&Duties, bool),
    minder: &str,
    counters: Option<&Counters>,
) -> Result<Prepared> {
    let library = library::install()?;
    let outer = env::var_os(VARIABLE).and_then(|text| Config::decode(text.as_bytes())).filter(|_| is_hooked());
    if outer.is_none() {
        flatten_standard_error()?;
    }
    let mut stores = outer
        .iter()
        .flat_map(|outer| &outer.stores)
        .filter(|each| each.path != store.path())
        .cloned()
        .collect::<Vec<_>>();
    let only = arguments.only.iter().map(|pattern| pattern.as_bytes().into()).collect();
    let same = outer.iter().flat_map(|outer| &outer.stores).filter(|each| each.path == store.path());
    let jobs =
        same.flat_map(|each| each.jobs.clone()).chain(arguments.flatten.then(|| arguments.name.clone())).collect();
    stores.push(StoreConfig {
        path: store.path().into(),
        only,
        hosts: duties.hosts.as_ref().map(|hosts| hosts_config(store, hosts)),
        jobs,
        board: duties.board(),
        is_eager: arguments.eager,
        has_had_logs: store.has_had_logs(),
        keeps_logs: arguments.keep_logs && may_keep_writes,
    });
    ensure!(stores.len() <= MAX_STORES, "a job can have at most {MAX_STORES} stores");
    let program = env::current_exe()?.into_os_string().into_vec();
    let again = outer
        .iter()
        .flat_map(|outer| outer.again.clone())
        .chain([program.clone()])
        .chain(again(arguments, store))
        .collect();
    let config = Config {
        program,
        node: rustix::system::uname().nodename().to_bytes().into(),
        host: env::var_os("SHUNT_HOST").unwrap_or_default().to_string_lossy().into_owned(),
        launch: launch().map(|launch| launch.name).unwrap_or_default(),
        again,
        library: library.as_os_str().as_bytes().into(),
        minder: minder.into(),
        user: rustix::process::geteuid().as_raw(),
        stats: counters.map(Counters::path).or_else(|| outer.as_ref()?.stats.clone()),
        stores,
    };
    let preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = preloads(preloaded.as_bytes()).filter(|entry| !is_library(entry));
    let preloaded = others.chain([config.library.as_slice()]).collect::<Vec<_>>().join(&b':');
    // SAFETY: no other thread runs yet.
    unsafe {
        env::set_var(VARIABLE, config.encode());
        env::set_var("LD_PRELOAD", OsStr::from_bytes(&preloaded));
        env::remove_var(SyncUrl::VARIABLE);
    }
    let has_envoy =
        outer.iter().flat_map(|outer| &outer.stores).any(|each| each.path == store.path() && each.hosts.is_some());
    Ok(Prepared { library: outer.is_none().then(|| CString::new(config.library)).transpose()?, has_envoy })
}

pub fn launch() -> Option<Launch> {
    Launch::of(|name| env::var_os(name).map(OsString::into_vec))
}

fn hosts_config(store: &Store, hosts: &Hosts) -> HostsConfig {
    let (facts, [table, absence]) = (Facts::of(store), hosts.paths());
    let guard = match facts.sharing {
        Sharing::Coherent if facts.is_shared => Guard::Watched,
        Sharing::LosesAppends if facts.is_ceph_fuse => Guard::Writes,
        Sharing::LosesAppends => Guard::Appends,
        Sharing::Cached => Guard::Everything,
        Sharing::Coherent | Sharing::Unknown => Guard::None,
    };
    HostsConfig { table, absence, device: facts.device, guard, is_on_network: facts.is_on_network }
}

/// The arguments that give a program on another host the same settings.
fn again(arguments: &Arguments, store: &Store) -> Vec<Vec<u8>> {
    let with = |option: &str, value: &[u8]| [option.as_bytes(), b"=", value].concat();
    let flags = [
        (arguments.keep_logs, "--keep-logs"),
        (arguments.eager, "--eager"),
        (arguments.flatten, "--flatten"),
        (arguments.wants_stats(), "--stats"),
    ];
    let mut all = vec![b"run".into(), store.path().into()];
    all.push(with("--below", arguments.below.as_ref().unwrap_or(&arguments.name).as_bytes()));
    all.extend(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.as_bytes().into()));
    all.extend(arguments.only.iter().map(|pattern| with("--only", pattern.as_bytes())));
    // The job's environment is no place for a password. A rank starts no launcher, and there may be thousands.
    if let Some((url, directory)) = arguments
        .sync
        .as_ref()
        .filter(|_| launch().is_none() || arguments.below.is_some())
        .zip(arguments.launch_directory(store))
    {
        let file = url.as_file(&directory).ok();
        all.extend(file.map(|file| with("--sync", &[b"@", file.as_os_str().as_bytes()].concat())));
    }
    all.push(b"--".into());
    all
}

pub fn is_hooked() -> bool {
    let name = CString::new(LIBRARY_NAME).unwrap_or_default();
    // SAFETY: this only looks the name up.
    !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) }.is_null()
}

/// With `2>>` to a logged file, one message from this process would ruin its placeholder.
fn flatten_standard_error() -> Result<()> {
    let stat = shunt_log::Stat::of(io::stderr());
    if stat.is_ok_and(|stat| shunt_log::may_be_placeholder(stat.mode, stat.size))
        && let Ok(Ok(file)) = admin::File::open(&stores::all(None), || admin::open_base("/proc/self/fd/2"))
    {
        file.flatten(&mut |_| Ok(()))?;
    }
    Ok(())
}
