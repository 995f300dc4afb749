//! Which events are wanted.

use std::path::Path;

use glob::Pattern;

use super::events::OPERATIONS;

/// An event is logged if it passes every field. An empty list of what to include includes all.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    /// One of the event's paths must match one of these; `*` also matches a slash.
    pub include: Vec<Pattern>,
    /// And that path none of these.
    pub exclude: Vec<Pattern>,
    /// From [`OPERATIONS`].
    pub operations: Vec<String>,
    /// Operations to leave out.
    pub excluded_operations: Vec<String>,
    /// The callers to log.
    pub uids: Vec<u32>,
    /// Only what succeeded, or only what failed.
    pub succeeded: Option<bool>,
}

impl AuditFilter {
    pub(super) fn wants_operation(&self, operation: &str) -> bool {
        let listed = |list: &[String]| list.iter().any(|name| name == operation);
        (self.operations.is_empty() || listed(&self.operations)) && !listed(&self.excluded_operations)
    }

    pub(super) fn wants_path(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        let matched = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(&text));
        (self.include.is_empty() || matched(&self.include)) && !matched(&self.exclude)
    }

    /// Says why a part of it can never match. `unseen` gives the reason why an operation is never logged.
    pub(super) fn check(&self, unseen: impl Fn(&str) -> Option<&'static str>) -> Result<(), String> {
        for (option, patterns) in [("include", &self.include), ("exclude", &self.exclude)] {
            if let Some(pattern) = patterns.iter().find(|pattern| !can_match_a_path(pattern.as_str())) {
                return Err(format!(
                    "option `{option}={pattern}` can never match: it is a glob on the path from the mount's root, such as /docs/* or *.bak"
                ));
            }
        }
        // `*` stands for any text, so a pattern that matches another's text matches all that the other does.
        let covers = |wide: &Pattern, narrow: &str| {
            wide.as_str() == narrow || (!wide.as_str().contains(['?', '[']) && wide.matches(narrow))
        };
        let included = self.include.iter().map(Pattern::as_str).chain(self.include.is_empty().then_some("/*"));
        for narrow in included {
            if let Some(wide) = self.exclude.iter().find(|wide| covers(wide, narrow)) {
                return Err(format!("option `exclude={wide}` leaves nothing of {narrow} to be logged"));
            }
        }
        // Among others that are logged, one that is not may come from a line for another setting.
        let wanted: Vec<_> = OPERATIONS.iter().filter(|operation| self.wants_operation(operation)).collect();
        let reason = |operation: &str| {
            unseen(operation).or((operation == "close" && self.succeeded == Some(false)).then_some("it never fails"))
        };
        match wanted.first() {
            None => Err("options `ops` and `exclude-ops` leave no operation to be logged".into()),
            Some(first) if wanted.iter().all(|operation| reason(operation).is_some()) => Err(format!(
                "option `ops` can never match: `{first}` is not logged, since {}",
                reason(first).unwrap_or_default()
            )),
            Some(_) => Ok(()),
        }
    }
}

/// Paths start with a slash, and have no empty name, `.` or `..`.
fn can_match_a_path(pattern: &str) -> bool {
    let class = pattern.strip_prefix('[').and_then(|rest| rest.find(']')).map(|end| &pattern[..end + 2]);
    let starts_right = pattern.starts_with(['/', '*', '?'])
        || class.is_some_and(|class| Pattern::new(class).is_ok_and(|class| class.matches("/")));
    let is_possible = |name: &str| !["", ".", ".."].contains(&name);
    starts_right && (["/", "*/"].contains(&pattern) || pattern.split('/').skip(1).all(is_possible))
}
