//! Reaching Valkey or Redis: one server, a master that sentinels name, or a cluster.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis::cluster::ClusterClient;
use redis::{Client, Cmd, Connection, ConnectionAddr, ConnectionInfo, ConnectionLike, FromRedisValue};
use redis::{IntoConnectionInfo, RedisConnectionInfo, RedisResult};

/// For connecting, and for any answer. Commands that block do so for less.
const TIMEOUT: Duration = Duration::from_secs(2);
const SPARE_CONNECTIONS: usize = 8;
const SENTINEL_PORT: u16 = 26379;

type Link = Box<dyn ConnectionLike + Send>;

#[derive(Debug, PartialEq)]
enum Layout {
    Single,
    Sentinel { master: String },
    Cluster,
}

pub struct Server {
    layout: Layout,
    nodes: Vec<ConnectionInfo>,
    spare: Mutex<Vec<Link>>,
}

impl Server {
    /// No error quotes `url`: where it is malformed, any part may be the password.
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").context("the address must look like redis://HOST:PORT")?;
        let parse = |url: &str| url.into_connection_info().map_err(|_| anyhow!("the address is malformed"));
        let (protocol, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        ensure!(
            matches!(protocol, "redis" | "rediss" | "valkey" | "valkeys"),
            "the address must start with redis://, rediss://, valkey:// or valkeys://"
        );
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        // Such a password would be taken for the host's name, and shown.
        ensure!(
            kind == "unix" || !login.contains(['/', '?', '#']),
            "write /, ? and # in a password as %2F, %3F and %23"
        );
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (layout, database) = match kind {
            "" | "unix" => {
                return Ok(Self { layout: Layout::Single, nodes: vec![parse(url)?], spare: Mutex::default() });
            }
            "cluster" => (Layout::Cluster, path),
            "sentinel" => {
                let (master, database) = path.split_once('/').unwrap_or((path, ""));
                ensure!(!master.is_empty(), "name the master, as in redis+sentinel://HOST:PORT,HOST:PORT/MASTER");
                (Layout::Sentinel { master: master.into() }, database)
            }
            _ => bail!("only +sentinel, +cluster or +unix may follow {protocol}"),
        };
        let node = |host: &str| {
            let lacks_port = layout != Layout::Cluster && (host.ends_with(']') || !host.contains(':'));
            let port = if lacks_port { format!(":{SENTINEL_PORT}") } else { String::new() };
            parse(&format!("{protocol}://{login}{host}{port}/{database}"))
        };
        Ok(Self { nodes: hosts.split(',').map(node).collect::<Result<_>>()?, layout, spare: Mutex::default() })
    }

    /// Runs `command`, and once more on a new connection if an old one fails.
    pub fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let on = |mut link: Link| {
            let answer = command.query(&mut *link)?;
            let mut spare = spare();
            if spare.len() < SPARE_CONNECTIONS {
                spare.push(link);
            }
            Ok(answer)
        };
        let old = spare().pop();
        let answer = old.and_then(|link| on(link).inspect_err(|_| spare().clear()).ok());
        answer.map_or_else(|| self.connect().and_then(on), Ok).map_err(|error| {
            let mut text = error.to_string();
            // A server may quote a command that it does not know.
            if let Some(password) = self.nodes[0].redis_settings().password().filter(|word| !word.is_empty()) {
                text = text.replace(password, "***");
            }
            anyhow!("cannot use the server at {self}: {}", text.replace('\n', " "))
        })
    }

    fn connect(&self) -> RedisResult<Link> {
        Ok(match &self.layout {
            Layout::Single => Box::new(connect_to(self.nodes[0].clone())?),
            Layout::Sentinel { master } => {
                let through = |sentinel| connect_through(sentinel, master);
                let first = through(&self.nodes[0]);
                Box::new(self.nodes[1..].iter().fold(first, |found, sentinel| found.or_else(|_| through(sentinel)))?)
            }
            Layout::Cluster => {
                let client = ClusterClient::builder(self.nodes.clone()).connection_timeout(TIMEOUT).retries(2);
                let connection = client.response_timeout(TIMEOUT).max_retry_wait(100).min_retry_wait(10);
                Box::new(connection.build()?.get_connection()?)
            }
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.nodes.iter().map(|node| node.addr().to_string()).collect::<Vec<_>>().join(","))
    }
}

fn connect_to(node: ConnectionInfo) -> RedisResult<Connection> {
    let connection = Client::open(node)?.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    connection.set_write_timeout(Some(TIMEOUT))?;
    Ok(connection)
}

/// The crate's own sentinel client has no timeouts, and would hang on a sentinel that is paused.
fn connect_through(sentinel: &ConnectionInfo, master: &str) -> RedisResult<Connection> {
    let ask = |login| {
        let mut connection = connect_to(sentinel.clone().set_redis_settings(login))?;
        redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(master).query::<Option<_>>(&mut connection)
    };
    // A sentinel has no password, or the master's.
    let found = ask(RedisConnectionInfo::default()).or_else(|error| match error.code() {
        Some("NOAUTH") => ask(sentinel.redis_settings().clone().set_db(0)),
        _ => Err(error),
    })?;
    let (host, port) = found.ok_or((redis::ErrorKind::Client, "the sentinel knows no such master"))?;
    let address = match sentinel.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    };
    connect_to(sentinel.clone().set_addr(address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_has_its_nodes_and_password() {
        for (url, layout, nodes) in [
            ("valkey://:p%2Fw@one", Layout::Single, "one:6379"),
            ("redis+unix:///run/socket?pass=p/w", Layout::Single, "/run/socket"),
            ("rediss+cluster://:p%2Fw@one:7000,two", Layout::Cluster, "one:7000,two:6379"),
            (
                "redis+sentinel://me:p%2Fw@one,two:1/main/3",
                Layout::Sentinel { master: "main".into() },
                "one:26379,two:1",
            ),
        ] {
            let server = Server::parse(url).unwrap();
            assert_eq!((&server.layout, &*server.to_string()), (&layout, nodes));
            assert!(server.nodes.iter().all(|node| node.redis_settings().password() == Some("p/w")), "{url}");
        }
    }

    #[test]
    fn no_error_shows_the_password() {
        for url in [
            "hunter2",
            ":hunter2@host://",
            "http://:hunter2@host",
            "redis://:hunter2@",
            "redis://:hunter2@host:port",
            "redis://hunter2/1?@host",
            "redis+ring://:hunter2@host",
            "redis+sentinel://:hunter2@host",
            "redis://host?protocol=hunter2",
        ] {
            let message = format!("{:#}", Server::parse(url).err().expect(url));
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
