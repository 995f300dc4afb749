//! mergerfs's options.

use anyhow::{Result, bail};
use shunt_fuse::Mount;
use shunt_stack::{Branch, CreatePolicy, Size, Union, UnionOptions};

use super::Request;

pub(super) fn mount(request: Request) -> Result<Mount> {
    let mut options = UnionOptions::default();
    for option in &request.own {
        match &*option.name {
            "category.create" | "create" => options.create = option.parsed(CreatePolicy::NAMES)?,
            "minfreespace" => options.min_free = Some(option.parsed::<Size>("a size such as 500M or 4G")?.0),
            // Always so.
            "use_ino" => _ = option.flag()?,
            _ => bail!(option.unsupported()),
        }
    }
    let branches = Branch::parse_list(request.source.as_os_str())?;
    request.mount(Union::new(branches, options, request.mirror.clone())?)
}
