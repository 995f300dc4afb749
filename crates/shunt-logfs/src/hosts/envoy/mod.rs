//! The envoy: the one keeper of a store, user and host that holds the host's rights.
//!
//! Whoever has the `flock` of the host's table is in office. The other keepers wait for it, and step in.

mod desk;
mod files;
mod holdings;
mod pages;
mod session;
mod shun_list;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use shunt_log::admin::{Facts, UserArea, machine_path};
use shunt_log::rights::{Rights, Standing};
use shunt_log::{Sharing, Store, crc32c};

use self::desk::Desk;
pub use self::desk::Survey;
use self::files::Files;
use self::holdings::{Holdings, Stage};
use self::pages::Pages;
use self::session::Session;
use self::shun_list::ShunList;
use super::arbiter::Arbiter;
use super::courier::Courier;
use super::lander::Lander;
use super::roll::Roll;
use super::wire::{Link, Network, Opening, Secret, Server, SyncUrl};
use crate::thread::spawn;

/// A keeper's part among the hosts that share a store.
pub struct Hosts {
    post: Arc<Post>,
    /// Tells the host's processes that it has a keeper.
    kept: Option<OwnedFd>,
}

struct Post {
    holdings: Arc<Holdings>,
    secret: Secret,
    table: PathBuf,
    office: File,
    /// Present while this keeper is the envoy.
    term: Mutex<Option<InOffice>>,
}

struct InOffice {
    session: Arc<Session>,
    listener: UnixListener,
    has_ended: mpsc::Receiver<()>,
}

impl Hosts {
    /// Completes the files of hosts that died, and has `store` use this host's rights. It starts no thread.
    /// `None` if no other host can have the store, or if this user cannot write there.
    pub fn open(store: &Arc<Store>) -> Result<Option<Self>> {
        let (facts, area) = (Facts::of(store), UserArea::open(store, rustix::process::geteuid().as_raw()));
        let Some(area) = area.ok().filter(UserArea::is_writable) else { return Ok(None) };
        let roll = Arc::new(Roll::new(store, &area));
        if !facts.is_shared && !roll.exists() {
            return Ok(None);
        }
        let secret = roll.create()?;
        // A store that was removed and made again may have the same inode.
        let name = format!("{}-{:x}", facts.keeper_name, crc32c(&secret));
        let table = PathBuf::from(OsStr::from_bytes(&machine_path()?)).join(name);
        let kept = Rights::keep_table(table.as_os_str().as_bytes())?;
        let (office, boot) = (File::open(&table)?, fs::read("/proc/sys/kernel/random/boot_id")?);
        let own =
            [&boot[..], &office.metadata()?.dev().to_le_bytes(), &office.metadata()?.ino().to_le_bytes()].concat();
        let member = format!("{}@{:08x}", facts.host_name, crc32c(&own));
        let rights = Rights::open(table.as_os_str().as_bytes(), roll.absence_of(&member).as_os_str().as_bytes())?;
        let files = Files {
            store: store.clone(),
            pages: Pages::new(facts.sharing == Sharing::Cached),
            facts,
            area,
            roll,
            rights: rights.clone(),
            member,
            board: Default::default(),
        };
        files.report(files.recovery().after_a_break());
        store.use_rights(rights);
        let holdings = Arc::new(Holdings::new(files, ShunList::beside(&table)));
        let post = Post { holdings, secret, table, office, term: Mutex::default() };
        Ok(Some(Self { post: Arc::new(post), kept: Some(kept) }))
    }

    /// Whether any host may be at work in a store that several share.
    pub fn are_at_work(store: &Store) -> bool {
        let area = UserArea::open(store, rustix::process::geteuid().as_raw());
        area.is_ok_and(|area| Roll::new(store, &area).members().is_ok_and(|members| !members.is_empty()))
    }

    /// What the job's processes give [`Rights::open`].
    pub fn paths(&self) -> [Vec<u8>; 2] {
        let files = &self.post.holdings.files;
        [self.post.table.clone(), files.roll.absence_of(&files.member)].map(|path| path.into_os_string().into_vec())
    }

    /// Whether another keeper is the host's envoy.
    pub fn has_envoy(&self) -> bool {
        self.post.socket().exists()
    }

    /// Becomes the host's envoy, now or when the present one ends.
    pub fn stand(&self, sync: Option<&SyncUrl>) -> Result<()> {
        let (post, server) = (self.post.clone(), sync.map(SyncUrl::server).transpose()?);
        if post.office.try_lock().is_ok() {
            return post.take_office(server, true).context("cannot keep the store for this host");
        }
        spawn("successor", move || {
            if let Err(error) = post.office.lock().map_err(Into::into).and_then(|()| post.take_office(server, false)) {
                crate::stores::warn(format_args!("cannot keep the store for this host: {error:#}"));
            }
        })
    }

    /// Waits until this host knows where it stands.
    pub fn survey(&self) -> Result<Survey> {
        Ok(serde_json::from_str(&self.post.holdings.files.rights.attend()?.context("this host has no keeper")?)?)
    }
}

impl Post {
    fn socket(&self) -> PathBuf {
        let mut path = self.table.clone().into_os_string();
        path.push(Rights::SOCKET_SUFFIX);
        path.into()
    }

    /// Unless it `is_first`, it joins the other hosts only once a process needs that: its job may be about to end too.
    fn take_office(&self, server: Option<Server>, is_first: bool) -> Result<()> {
        let (holdings, files, mut term) = (&self.holdings, &self.holdings.files, self.term.lock());
        if holdings.stage() == Stage::Left {
            return Ok(self.office.unlock()?);
        }
        holdings.set_stage(Stage::Dormant, None);
        let (arbiter, lander) = (Arbiter::start(files.roll.clone())?, Lander::new(files.store.clone()));
        let courier = Courier::new(lander.clone(), &files.facts);
        let (in_term, for_others) = (arbiter.clone(), lander.clone());
        let network = Network::new(&files.member, self.secret, server, move |link: Link| match link.expect() {
            Ok(Opening::Join(card)) => in_term.attend(link, card),
            Ok(Opening::Land) => for_others.attend(link),
            Err(_) => {}
        })?;
        if is_first {
            network.check_server();
        }
        let (route, is_heir, link) = Default::default();
        let session = Arc::new(Session { holdings: holdings.clone(), network, arbiter, lander, route, is_heir, link });

        let _ = fs::remove_file(self.socket());
        let listener = UnixListener::bind(self.socket())?;
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        let (desk, accepting) = (Arc::new(Desk { session: session.clone(), courier }), listener.try_clone()?);
        spawn("desk", move || desk.serve(&accepting))?;
        let ((running, has_ended), own) = (mpsc::channel(), session.clone());
        spawn("envoy", move || {
            let (_running, files) = (running, &own.holdings.files);
            let is_heir = files.roll.has_record(&files.member);
            own.is_heir.store(is_heir, std::sync::atomic::Ordering::Release);
            while !is_first && !is_heir && own.holdings.stage() == Stage::Dormant {
                own.holdings.wait_out(Stage::Dormant, Duration::from_secs(3600));
            }
            own.holdings.set_stage(Stage::Active(Standing::Out), None);
            own.run();
        })?;
        let (shunned, holdings) = (holdings.shun_list.read(), holdings.clone());
        if !shunned.is_empty() {
            spawn("envoy", move || holdings.shun_again(shunned))?;
        }
        *term = Some(InOffice { session, listener, has_ended });
        Ok(())
    }
}

impl Drop for Hosts {
    /// Gives up the host's rights, if they are this keeper's to give.
    fn drop(&mut self) {
        let (post, mut term) = (&self.post, self.post.term.lock());
        post.holdings.leave(term.is_some());
        if let Some(InOffice { session, listener, has_ended }) = term.take() {
            // The answer wakes the thread that reads the link.
            session.link.lock().iter().for_each(|link| link.send(&super::wire::ToArbiter::Ping));
            let _ = has_ended.recv();
            let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
            let _ = fs::remove_file(post.socket());
            let _ = post.office.unlock();
        }
        let remove = || {
            post.holdings.shun_list.remove();
            let _ = fs::remove_file(&post.table);
        };
        self.kept.take().into_iter().for_each(|kept| Rights::leave_table(kept, remove));
    }
}
