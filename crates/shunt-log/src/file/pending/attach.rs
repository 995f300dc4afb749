//! Opening a file's control file, and joining its users on this host.

use alloc::string::ToString;
use alloc::sync::Arc;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Acquire;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Pending;
use super::recover::recover;
use crate::format::control::{PAGE, WORDS_AT, Words, lock, notice, rows_within};
use crate::format::label::Label;
use crate::format::placeholder::FileId;
use crate::layout::{Area, HostDir, Tuning, rings_name};
use crate::order::{Chain, Control, Loss, Peek};
use crate::sys::{
    ATTEMPTS, Fd, Identity, LockMode, Stat, gave_up, random, sleep_millis, sync, truncate, warn, write_full,
};
use crate::{Error, Result};

/// How many tenths of a second to wait for another machine that is recovering what this host left.
const RECOVERY_WAITS: u32 = 300;

fn new_label(area: &Area, file: FileId, placeholder: Identity, own: &Stat, session: u64) -> Label {
    let Tuning { ring_bytes, ring_records, .. } = area.root.options.tuning;
    Label { file, placeholder, own: own.identity, session, ring_bytes, ring_records }
}

/// Makes the control file of a new one-host file.
pub fn create(area: &Arc<Area>, id: FileId, placeholder: Identity) -> Result<Pending> {
    let host = area.host(false)?;
    let (fd, stat) = host.files()?.create(&id.to_string())?;
    let label = new_label(area, id, placeholder, &stat, 0);
    fd.lock(lock::USERS, LockMode::Shared)?;
    write_full(&fd, &[&label.first_page(area.root.boot, stat.mount)], 0)?;
    Ok(Pending::new(Control::map(area, &host, fd, label)?, None))
}

/// Attaches a one-host file. With `rebuild`, its control file is made anew from the logs, whatever it holds.
pub fn local(area: &Arc<Area>, id: FileId, placeholder: Option<Identity>, rebuild: bool) -> Result<Pending> {
    let (host, is_private) = (area.host(false)?, !area.is_writable);
    let fd = host.files()?.open(&id.to_string(), if is_private { OFlags::RDONLY } else { OFlags::RDWR })?;
    let examine = |fd: &Fd| -> Result<_> {
        let (stat, peek) = (Stat::of(fd)?, Peek::read(fd)?);
        let label = peek.label(id).and_then(|label| match stat.size >= PAGE as u64 {
            true => Ok(label),
            false => Err(Error::damaged(format_args!("control file {id} is cut short"))),
        });
        let loss = match &label {
            Ok(label) if label.own.matches(stat.identity) => peek.loss(area, &stat),
            Ok(_) => peek.loss_before_copying(area),
            Err(Error::Damaged(_)) if !id.is_from_boot(area.root.boot) && !is_private => Some(Loss::Anything),
            Err(_) => None,
        };
        // With its first page, a control file has lost the inline log.
        Ok((stat, label, loss.or((rebuild && stat.size >= PAGE as u64).then_some(Loss::Nothing))))
    };

    let (mut stat, mut label, mut loss) = examine(&fd)?;
    let is_careful = loss.is_some() && !is_private;
    if is_careful {
        fd.lock(lock::UPKEEP, LockMode::Exclusive)?;
        (stat, label, loss) = examine(&fd)?;
    }
    // Whoever has the file attached proves that nothing was lost.
    if loss.is_some()
        && if is_private { fd.is_locked(lock::USERS)? } else { !fd.try_lock(lock::USERS, LockMode::Exclusive)? }
    {
        loss = None;
    }
    let label = match (label, loss, placeholder) {
        (Err(Error::Damaged(what)), Some(_), Some(placeholder)) if !is_private => {
            warn(format_args!("{what}; rebuilding it from the logs"));
            let label = new_label(area, id, placeholder, &stat, 0);
            write_full(&fd, &[&label.first_page(0, 0)[..if stat.size < PAGE as u64 { PAGE } else { WORDS_AT }]], 0)?;
            label
        }
        (label, ..) => label?,
    };
    let pending = Pending::new(Control::map(area, &host, fd, label)?, None);
    loss.map_or(Ok(()), |loss| recover(&pending, loss))?;
    pending.control.fd()?.lock(lock::USERS, LockMode::Shared)?;
    if loss.is_none() {
        check(&pending.control)?;
    }
    if is_careful {
        pending.control.fd()?.unlock(lock::UPKEEP);
    }
    Ok(pending)
}

fn check(control: &Control) -> Result<()> {
    let (seal, rows) = (control.words().seal.load(Acquire), control.row_count());
    let fits = rows <= rows_within(0) || rows <= rows_within(Stat::of(&*control.fd()?)?.size);
    // A writer clears the seal before it changes anything.
    if fits && (seal == 0 || seal == control.digest() || control.words().seal.load(Acquire) != seal) {
        return Ok(());
    }
    Err(Error::damaged(format_args!(
        "control file {} fails its checksum; `shunt check --repair` rebuilds it",
        control.id()
    )))
}

/// Attaches as `host`. Whoever comes first publishes what that host's dead processes left.
/// A process on another host must be alone, and stays so: two page caches cannot share the words.
pub fn shared(area: &Arc<Area>, host: &Arc<HostDir>, chain: &Arc<Chain>, id: FileId) -> Result<Pending> {
    let is_foreign = *host.name != area.root.host_name;
    for _ in ATTEMPTS {
        let (fd, stat, peek, is_alone) = lock_shared(area, host, id, is_foreign)?;
        let (label, loss) = match peek.label(id) {
            Ok(label) if stat.size >= PAGE as u64 => (label, peek.loss(area, &stat)),
            Ok(_) | Err(Error::Damaged(_)) if is_alone => {
                // A mark among the claims outlives a control file that was lost, and names its logs.
                let lost = chain.session_of(&host.name)?.filter(|_| area.is_writable);
                // A host that looks dead may have flattened the file, and left.
                let owner = chain
                    .owner()
                    .map_err(|error| if is_foreign && chain.exists() == Ok(false) { Error::OVERTAKEN } else { error });
                let owner = owner.inspect_err(|_| drop(host.live().remove(&id.to_string())))?;
                let label = new_label(area, id, owner, &stat, lost.unwrap_or(random() as u64 >> 24 | 1));
                // Old slots and rings must not reach a new session: a later crash would publish their records twice.
                if stat.size > 0 {
                    host.live().remove(&rings_name(id)).and_then(|()| host.live().sync())?;
                    truncate(&fd, 0).and_then(|()| sync(&fd))?;
                }
                write_full(&fd, &[&label.first_page(area.root.boot, stat.mount)], 0)?;
                (label, lost.map(|_| Loss::Anything))
            }
            other => (other?, None),
        };
        let pending = Pending::new(Control::map(area, host, fd, label)?, Some(chain.clone()));
        if is_alone {
            loss.map_or(Ok(()), |loss| recover(&pending, loss))?;
            pending.members.take_over(chain)?;
        }
        if is_alone && loss.is_some() {
            chain.sync()?;
            // A crash can leave the marks of several sessions. Each gets control words of its own.
            if !pending.control.has_notice(notice::JOINED)
                && chain.session_of(&host.name)?.is_some_and(|other| other != label.session)
            {
                [rings_name(id), id.to_string()].iter().try_for_each(|name| host.live().remove(name))?;
                continue;
            }
        }
        if !is_foreign {
            pending.control.fd()?.lock(lock::USERS, LockMode::Shared)?;
            pending.control.fd()?.unlock(lock::UPKEEP);
        }
        return Ok(pending);
    }
    Err(gave_up("recovering"))
}

/// The host's control file under its upkeep lock, and whether nobody else has it attached.
fn lock_shared(area: &Area, host: &HostDir, id: FileId, is_foreign: bool) -> Result<(Fd, Stat, Peek, bool)> {
    let (name, mut waits) = (id.to_string(), 0..RECOVERY_WAITS);
    for _ in ATTEMPTS {
        let fd = host.live().open_or_create(&name)?;
        if is_foreign
            && !(fd.try_lock(lock::UPKEEP, LockMode::Exclusive)? && fd.try_lock(lock::USERS, LockMode::Exclusive)?)
        {
            return Err(Errno::AGAIN.into());
        }
        fd.lock(lock::UPKEEP, LockMode::Exclusive)?;
        let is_alone = fd.try_lock(lock::USERS, LockMode::Exclusive)?;
        if !is_alone {
            fd.lock(lock::USERS, LockMode::Shared)?;
        }
        let (stat, peek) = (Stat::of(&fd)?, Peek::read(&fd)?);
        if !host.live().stat(&name)?.is_some_and(|named| named.is_same_file(&stat)) {
            continue;
        }
        if is_alone || peek.word(offset_of!(Words, boot)) == area.root.boot {
            return Ok((fd, stat, peek, is_alone));
        }
        drop(fd);
        if waits.next().is_none() {
            let why = format_args!("another machine uses the host name {}; give each its own SHUNT_HOST", host.name);
            return Err(Error::explained(Errno::BUSY, why));
        }
        sleep_millis(100);
    }
    Err(gave_up("attaching"))
}
