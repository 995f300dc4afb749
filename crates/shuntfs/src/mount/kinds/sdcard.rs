//! The options of `sdcard`.

use anyhow::{Result, bail};
use shunt_fuse::Mount;
use shunt_stack::{Sdcard, SdcardOptions};

use super::Request;
use super::accounts::{group, user};

pub(super) fn mount(request: Request) -> Result<Mount> {
    let mut options = SdcardOptions::default();
    for option in &request.own {
        match &*option.name {
            "packages" => options.packages = Some(std::path::absolute(option.bytes()?)?),
            "uid" => options.uid = user(option, option.text()?)?,
            "gid" => options.gid = group(option, option.text()?)?,
            "userid" => options.user = option.parsed::<u16>("an Android user's number")?.into(),
            "multiuser" => options.multi_user = option.flag()?,
            "mask" => {
                let mask = u16::from_str_radix(option.text()?, 8).ok().filter(|mask| *mask <= 0o777);
                options.mask = mask.ok_or_else(|| option.invalid("octal bits such as 0027"))?;
            }
            _ => bail!(option.unsupported()),
        }
    }
    request.mount(Sdcard::new(request.open_mirror()?, options)?)
}
