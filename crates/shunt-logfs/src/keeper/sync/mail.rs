//! The messages between keepers. The server holds nothing else, and nothing for long.
//!
//! Each host has a list of requests. A request names a file, and a list for the answers. Both
//! sides repeat themselves until they are done, so a server that restarts empty only delays them.

use std::time::Duration;

use anyhow::Result;
use redis::cmd;
use shunt_log::FileId;

use super::server::Server;

/// How long a wait for a message lasts, and so how often a request is repeated.
pub const BEAT: Duration = Duration::from_millis(500);
/// A list is made and given its time to live in one step, so that no death leaves one for ever.
const PUSH: &str = "redis.call('RPUSH', KEYS[1], ARGV[1]) redis.call('EXPIRE', KEYS[1], 10)";

pub struct Request {
    pub uid: u32,
    pub file: FileId,
    /// Names the list for the answers.
    pub ticket: u128,
}

pub enum Answer {
    Working,
    Published,
    Failed(String),
}

pub struct Mail {
    pub server: Server,
    /// Tells this store from others, whatever its path on each host.
    pub store: u64,
}

impl Mail {
    /// The braces keep one host's lists on one node of a cluster.
    fn requests_for(&self, host: &str, uid: u32) -> String {
        format!("shunt:{{{:x}:{host}}}:{uid}", self.store)
    }

    pub fn send_request(&self, host: &str, &Request { uid, file, ticket }: &Request) -> Result<()> {
        self.push(&self.requests_for(host, uid), &format!("{uid} {file} {ticket:x}"))
    }

    pub fn next_request(&self, host: &str, users: &[u32]) -> Result<Option<Request>> {
        let text = self.pop(&users.iter().map(|&uid| self.requests_for(host, uid)).collect::<Vec<_>>())?;
        let parse = |text: String| {
            let mut words = text.split(' ');
            let (uid, file) = (words.next()?.parse().ok()?, FileId::parse(words.next()?)?);
            Some(Request { uid, file, ticket: u128::from_str_radix(words.next()?, 16).ok()? })
        };
        Ok(text.and_then(parse).filter(|request| users.contains(&request.uid)))
    }

    pub fn send_answer(&self, host: &str, request: &Request, answer: &Answer) -> Result<()> {
        let text = match answer {
            Answer::Working => format!("{host} working"),
            Answer::Published => format!("{host} published"),
            Answer::Failed(why) => format!("{host} failed {why}"),
        };
        self.push(&answers_to(request), &text)
    }

    /// An answer, and the host that it is from.
    pub fn next_answer(&self, request: &Request) -> Result<Option<(String, Answer)>> {
        let parse = |text: String| {
            let (host, answer) = match text.split_once(' ')? {
                (host, "working") => (host, Answer::Working),
                (host, "published") => (host, Answer::Published),
                (host, rest) => (host, Answer::Failed(rest.strip_prefix("failed ")?.replace(char::is_control, " "))),
            };
            Some((host.into(), answer))
        };
        Ok(self.pop(&[answers_to(request)])?.and_then(parse))
    }

    fn push(&self, list: &str, text: &str) -> Result<()> {
        self.server.query(cmd("EVAL").arg(PUSH).arg(1).arg(list).arg(text))
    }

    fn pop(&self, lists: &[String]) -> Result<Option<String>> {
        let popped: Option<(Vec<u8>, Vec<u8>)> = self.server.query(cmd("BLPOP").arg(lists).arg(BEAT.as_secs_f64()))?;
        Ok(popped.and_then(|(_, text)| String::from_utf8(text).ok()))
    }
}

fn answers_to(request: &Request) -> String {
    format!("shunt:answers:{:x}", request.ticket)
}
