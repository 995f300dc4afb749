//! `shunt info`.

use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::json;
use shunt_log::admin::Info;

use super::files::{Finder, Found};
use super::job::{Job, shown};

pub fn run(job: &Job, paths: &[PathBuf], as_json: bool) -> Result<()> {
    let finder = Finder::default();
    let show = |path: &Path, found: Option<Found>| {
        let info = found.map(|found| found.open()).transpose()?.flatten().map(|opened| opened.info());
        job.say(describe(path, info.transpose()?.flatten(), as_json)?);
        Ok(())
    };
    for path in paths {
        if path.is_dir() {
            let search = finder.search(job, std::slice::from_ref(path));
            search.report(job);
            for found in search.files {
                let path = found.path.clone();
                job.attempt(&path, || show(&path, Some(found)));
            }
        } else {
            job.attempt(path, || show(path, finder.named_file(path)?));
        }
    }
    Ok(())
}

fn describe(path: &Path, logged: Option<Info>, as_json: bool) -> Result<String> {
    let is_logged = logged.is_some();
    let plain =
        || path.metadata().map(|stat| Info { size: stat.size(), stored_bytes: stat.blocks() * 512, ..Info::default() });
    let info = logged.map_or_else(plain, Ok)?;
    if as_json {
        let object = json!({
            "path": path.to_str().map_or_else(|| shown(path), String::from),
            "logged": is_logged,
            "size": info.size,
            "writers": info.logs,
            "stored_bytes": info.stored_bytes,
            "index_bytes": info.index_bytes,
            "index_entries": info.index_entries,
            "hosts": info.hosts,
            "writing_hosts": info.writing_hosts,
            "claims": info.claims,
        });
        return Ok(object.to_string());
    }

    let mut text = format!("{}: {}", shown(path), if is_logged { "logged" } else { "plain" });
    let mut row = |name: &str, value: String| write!(text, "\n  {name:<12}{value}");
    let bytes = |count: u64| format!("{count} bytes ({})", HumanBytes(count));
    row("size", bytes(info.size))?;
    row("space used", bytes(info.stored_bytes))?;
    if is_logged {
        row("writers", info.logs.to_string())?;
        row("index size", format!("{} bytes, entries: {}", info.index_bytes, info.index_entries))?;
    }
    if let Some(claims) = info.claims {
        row("hosts", info.hosts.join(", "))?;
        row("claims", claims.to_string())?;
    }
    if !info.writing_hosts.is_empty() {
        row("writing now", info.writing_hosts.join(", "))?;
    }
    Ok(text)
}
