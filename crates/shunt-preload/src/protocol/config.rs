//! A job's settings, which travel in one environment variable.

use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::CStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use shunt_log::below;

use super::glob;

pub const VARIABLE: &str = "SHUNT_RUN";
/// Set for the descendants of a program that bypasses libc.
pub const SUPERVISED_VARIABLE: &str = "SHUNT_SUPERVISED";
/// Names a process that kept `fcntl` locks through an exec.
pub const LOCKS_VARIABLE: &str = "SHUNT_LOCKS";
/// A `shunt run` inside another adds its store to the outer one's.
pub const MAX_STORES: usize = 16;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    /// The path of the `shunt` binary.
    pub program: Vec<u8>,
    pub library: Vec<u8>,
    /// The minder's abstract socket, and its user.
    pub minder: Vec<u8>,
    pub user: u32,
    /// The file that holds the job's [`Stats`](super::stats::Stats), if it keeps them.
    pub stats: Option<Vec<u8>>,
    /// The minder's node name and `SHUNT_HOST`, and the launch of which it is a rank.
    pub node: Vec<u8>,
    pub host: String,
    pub launch: String,
    /// The command, up to its `--`, that puts a program on another host under the same settings.
    pub again: Vec<Vec<u8>>,
    pub stores: Vec<StoreConfig>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoreConfig {
    /// Absolute, and free of links.
    pub path: Vec<u8>,
    /// If there are any, only files that match one are buffered or logged.
    pub only: Vec<Vec<u8>>,
    /// The directory of the board, if files can be buffered here.
    pub board: Option<Vec<u8>>,
    /// Buffer each file from its first write.
    pub is_eager: bool,
    /// New files are logged.
    pub keeps_logs: bool,
    /// As of the job's start, for a process that can no longer reach the store.
    pub has_had_logs: bool,
    pub hosts: Option<HostsConfig>,
    /// A name for each `shunt run --flatten` of this store that the process runs under.
    pub jobs: Vec<String>,
}

/// For a store that other hosts may use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostsConfig {
    /// What opens this host's rights.
    pub table: Vec<u8>,
    pub absence: Vec<u8>,
    pub device: u64,
    pub guard: Guard,
    pub is_on_network: bool,
}

/// Which calls on plain files need a right.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Guard {
    #[default]
    None,
    /// Those on a file that some host may be buffering.
    Watched,
    /// Those, and every append.
    Appends,
    /// Those, and every write, though only against readers.
    Writes,
    /// Those, and every other change. Sizes and names are not believed either.
    Everything,
}

impl HostsConfig {
    fn numbers(&self) -> String {
        alloc::format!("{}.{}.{}", self.device, self.guard as u8, u8::from(self.is_on_network))
    }

    fn with_numbers(text: &[u8]) -> Option<Self> {
        let mut numbers = str::from_utf8(text).ok()?.split('.').map(|number| number.parse::<u64>().ok());
        let (device, guard, is_on_network) = (numbers.next()??, numbers.next()??, numbers.next()?? != 0);
        let guard =
            *[Guard::None, Guard::Watched, Guard::Appends, Guard::Writes, Guard::Everything].get(guard as usize)?;
        Some(Self { device, guard, is_on_network, ..Self::default() })
    }
}

impl Config {
    pub fn encode(&self) -> String {
        let user = alloc::format!("{}", self.user);
        let numbers: Vec<_> = self.stores.iter().map(|store| store.hosts.as_ref().map(HostsConfig::numbers)).collect();
        let mut fields = Vec::from([
            ("program", self.program.as_slice()),
            ("library", &self.library),
            ("minder", &self.minder),
            ("user", user.as_bytes()),
            ("node", &self.node),
            ("host", self.host.as_bytes()),
            ("launch", self.launch.as_bytes()),
        ]);
        fields.extend(self.stats.iter().map(|path| ("stats", path.as_slice())));
        fields.extend(self.again.iter().map(|argument| ("again", argument.as_slice())));
        for (store, numbers) in self.stores.iter().zip(&numbers) {
            fields.push(("store", &store.path));
            fields.extend(store.only.iter().map(|pattern| ("only", pattern.as_slice())));
            fields.extend(store.board.iter().map(|path| ("board", path.as_slice())));
            fields.extend(store.is_eager.then_some(("eager", &b"1"[..])));
            fields.extend(store.keeps_logs.then_some(("logs", &b"1"[..])));
            fields.extend(store.has_had_logs.then_some(("had-logs", &b"1"[..])));
            fields.extend(store.jobs.iter().map(|job| ("job", job.as_bytes())));
            if let Some((hosts, numbers)) = store.hosts.as_ref().zip(numbers.as_ref()) {
                fields.extend([("hosts", numbers.as_bytes()), ("table", &hosts.table), ("absence", &hosts.absence)]);
            }
        }
        let field = |(key, value)| alloc::format!("{key}={}", percent_encode(value, ESCAPED));
        fields.into_iter().map(field).collect::<Vec<_>>().join(",")
    }

    pub fn decode(text: &[u8]) -> Option<Self> {
        let mut config = Self::default();
        for field in text.split(|&byte| byte == b',') {
            let (key, value) = field.split_at(field.iter().position(|&byte| byte == b'=')?);
            let value: Vec<u8> = percent_decode(&value[1..]).collect();
            match key {
                b"program" => config.program = value,
                b"library" => config.library = value,
                b"minder" => config.minder = value,
                b"user" => config.user = str::from_utf8(&value).ok()?.parse().ok()?,
                b"node" => config.node = value,
                b"host" => config.host = String::from_utf8(value).ok()?,
                b"launch" => config.launch = String::from_utf8(value).ok()?,
                b"again" => config.again.push(value),
                b"stats" => config.stats = Some(value),
                b"store" => config.stores.push(StoreConfig { path: value, ..StoreConfig::default() }),
                b"only" => config.stores.last_mut()?.only.push(value),
                b"board" => config.stores.last_mut()?.board = Some(value),
                b"eager" => config.stores.last_mut()?.is_eager = true,
                b"logs" => config.stores.last_mut()?.keeps_logs = true,
                b"had-logs" => config.stores.last_mut()?.has_had_logs = true,
                b"job" => config.stores.last_mut()?.jobs.push(String::from_utf8(value).ok()?),
                b"hosts" => config.stores.last_mut()?.hosts = Some(HostsConfig::with_numbers(&value)?),
                b"table" => config.stores.last_mut()?.hosts.as_mut()?.table = value,
                b"absence" => config.stores.last_mut()?.hosts.as_mut()?.absence = value,
                _ => {}
            }
        }
        (1..=MAX_STORES).contains(&config.stores.len()).then_some(config)
    }

    pub fn logs_new_files(&self) -> bool {
        self.stores.iter().any(|store| store.keeps_logs)
    }

    /// The innermost store that holds `path`, which is absolute and free of links.
    pub fn store_holding(&self, path: &[u8]) -> Option<&StoreConfig> {
        self.stores.iter().filter(|store| below(&store.path, path).is_some()).max_by_key(|store| store.path.len())
    }
}

impl StoreConfig {
    /// Whether a file at `path` may be buffered or logged. A pattern without a slash is for the file's
    /// name; one with a slash is for its path, from the store's root or from `/`.
    pub fn wants(&self, path: &[u8]) -> bool {
        let Some(relative) = below(&self.path, path) else { return false };
        let name = relative.rsplit(|&byte| byte == b'/').next().unwrap_or(relative);
        let matches = |pattern: &Vec<u8>| match pattern.as_slice() {
            [b'/', ..] => glob::matches(pattern, path),
            [b'.', b'/', rest @ ..] => glob::matches(rest, relative),
            _ => glob::matches(pattern, if pattern.contains(&b'/') { relative } else { name }),
        };
        self.only.is_empty() || self.only.iter().any(matches)
    }
}

/// The value in an environment's entry, if it is for `name`.
pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    fn store(path: &str, only: &[&str]) -> StoreConfig {
        let only = only.iter().map(|pattern| pattern.as_bytes().into()).collect();
        StoreConfig { path: path.into(), only, ..StoreConfig::default() }
    }

    #[test]
    fn any_bytes_travel_as_text() {
        let odd = StoreConfig {
            path: b"/a,b=c%2C\n\xff".into(),
            only: vec![b"*,[x]".into()],
            hosts: Some(HostsConfig {
                table: b"/t".into(),
                device: 9,
                guard: Guard::Appends,
                ..HostsConfig::default()
            }),
            jobs: vec!["j".into()],
            board: Some(b"/b".into()),
            is_eager: true,
            keeps_logs: true,
            has_had_logs: true,
        };
        let config = Config {
            user: 7,
            again: vec![b"a,".into(), Vec::new()],
            stats: Some(b"/s".into()),
            stores: vec![odd, store("/b", &[])],
            ..Config::default()
        };
        let text = config.encode();
        assert!(text.bytes().all(|byte| byte.is_ascii_graphic()), "{text}");
        assert_eq!(Config::decode(text.as_bytes()), Some(config));
        assert_eq!(Config::decode(b""), None);
        assert_eq!(Config::decode(b"only=x"), None);
    }

    #[test]
    fn a_sibling_with_a_longer_name_is_outside() {
        let config = Config { stores: vec![store("/a", &[]), store("/a/b", &[])], ..Config::default() };
        assert_eq!(config.store_holding(b"/ab/f"), None);
        assert_eq!(config.store_holding(b"/a/bc").unwrap().path, b"/a");
        assert_eq!(config.store_holding(b"/a/b/c").unwrap().path, b"/a/b");
        assert_eq!(below(b"/", b"/f"), Some(&b"f"[..]));
    }

    #[test]
    fn a_pattern_is_for_the_name_unless_it_has_a_slash() {
        let wants = |pattern, path: &str| store("/s", &[pattern]).wants(path.as_bytes());
        assert!(wants("*.h5", "/s/run/1/out.h5") && !wants("*.h5", "/s/out.txt"));
        assert!(wants("run/*.h5", "/s/run/out.h5") && !wants("run/*.h5", "/s/run/1/out.h5"));
        assert!(wants("./out", "/s/out") && !wants("./out", "/s/run/out"));
        assert!(wants("/s/run/**", "/s/run/1/out.h5"));
    }
}
