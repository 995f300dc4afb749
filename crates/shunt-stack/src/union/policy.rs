//! mergerfs's policies: which of several branches a function works on.

use std::time::SystemTime;

use shunt_vfs::StatFs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BranchPolicy {
    pub(super) name: &'static str,
    pub(super) scope: Scope,
    pub(super) rule: Rule,
}

/// The branches that a new name may go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Any,
    /// Those that have its directory.
    ExistingPath,
    /// Those that have the most of its directory's path.
    MostSharedPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    First,
    All,
    MostFree,
    LeastFree,
    LeastUsed,
    LeastUsedShare,
    Random,
    RandomByFreeSpace,
    Newest,
    /// None: the function fails with `EROFS`.
    Refuse,
}

/// What a policy knows of a branch that it may pick.
pub(super) struct Candidate<T> {
    pub(super) item: T,
    pub(super) space: StatFs,
    pub(super) modified: SystemTime,
}

pub(super) fn free_bytes(space: &StatFs) -> u64 {
    space.blocks_available.saturating_mul(space.block_size.into())
}

fn used_bytes(space: &StatFs) -> u64 {
    space.blocks.saturating_sub(space.blocks_available).saturating_mul(space.block_size.into())
}

const fn policy(name: &'static str, scope: Scope, rule: Rule) -> BranchPolicy {
    BranchPolicy { name, scope, rule }
}

impl BranchPolicy {
    pub(super) const FF: Self = policy("ff", Scope::Any, Rule::First);
    pub(super) const EPALL: Self = policy("epall", Scope::ExistingPath, Rule::All);
    pub(super) const EPMFS: Self = policy("epmfs", Scope::ExistingPath, Rule::MostFree);
    pub(super) const PFRD: Self = policy("pfrd", Scope::Any, Rule::RandomByFreeSpace);

    const ALL: [Self; 21] = [
        Self::FF,
        policy("epff", Scope::ExistingPath, Rule::First),
        policy("all", Scope::Any, Rule::All),
        Self::EPALL,
        policy("mfs", Scope::Any, Rule::MostFree),
        Self::EPMFS,
        policy("mspmfs", Scope::MostSharedPath, Rule::MostFree),
        policy("lfs", Scope::Any, Rule::LeastFree),
        policy("eplfs", Scope::ExistingPath, Rule::LeastFree),
        policy("msplfs", Scope::MostSharedPath, Rule::LeastFree),
        policy("lus", Scope::Any, Rule::LeastUsed),
        policy("eplus", Scope::ExistingPath, Rule::LeastUsed),
        policy("msplus", Scope::MostSharedPath, Rule::LeastUsed),
        policy("lup", Scope::Any, Rule::LeastUsedShare),
        policy("rand", Scope::Any, Rule::Random),
        policy("eprand", Scope::ExistingPath, Rule::Random),
        Self::PFRD,
        policy("eppfrd", Scope::ExistingPath, Rule::RandomByFreeSpace),
        policy("msppfrd", Scope::MostSharedPath, Rule::RandomByFreeSpace),
        policy("newest", Scope::Any, Rule::Newest),
        policy("erofs", Scope::Any, Rule::Refuse),
    ];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|policy| policy.name == name)
    }

    pub(super) fn names() -> String {
        Self::ALL.map(|policy| policy.name).join(", ")
    }

    /// Whether, among copies of a name, it picks the first.
    pub(super) fn finds_first(self) -> bool {
        matches!(self.rule, Rule::First | Rule::All)
    }

    pub(super) fn weighs_space(self) -> bool {
        !matches!(self.rule, Rule::First | Rule::All | Rule::Random | Rule::Newest | Rule::Refuse)
    }

    /// Picks from `candidates`, which are in the order of the branches. Ties go as in mergerfs.
    pub(super) fn choose<T>(self, candidates: Vec<Candidate<T>>) -> Vec<T> {
        let free = |candidate: &Candidate<T>| free_bytes(&candidate.space);
        let used = |candidate: &Candidate<T>| used_bytes(&candidate.space);
        let total: u128 = candidates.iter().map(free).map(u128::from).sum();
        let mut all = candidates.into_iter();
        let chosen = match self.rule {
            Rule::All => return all.map(|candidate| candidate.item).collect(),
            Rule::Refuse => None,
            Rule::First => all.next(),
            Rule::MostFree => all.max_by_key(free),
            Rule::LeastFree => all.rev().min_by_key(free),
            Rule::LeastUsed => all.min_by_key(used),
            Rule::LeastUsedShare => {
                all.min_by_key(|it| (u128::from(used(it)) << 60) / u128::from(used(it).saturating_add(free(it)).max(1)))
            }
            Rule::Newest => all.max_by_key(|candidate| candidate.modified),
            Rule::Random => fastrand::choice(all),
            Rule::RandomByFreeSpace => {
                let (point, mut passed) = (fastrand::u128(0..total.max(1)), 0);
                all.find(|candidate| {
                    passed += u128::from(free(candidate));
                    passed > point || total == 0
                })
            }
        };
        chosen.into_iter().map(|candidate| candidate.item).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Category {
    Create,
    Search,
    Action,
}

macro_rules! functions {
    ($($category:ident: $($function:ident $name:literal)*;)*) => {
        /// What can be given a policy.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Function { $($($function,)*)* }

        /// In the order of [`Function`].
        pub(super) const FUNCTIONS: &[(&str, Category)] = &[$($(($name, Category::$category),)*)*];
    };
}

functions! {
    Create: Create "create" MkDir "mkdir" MkNod "mknod" Symlink "symlink";
    Search: GetAttr "getattr" GetXattr "getxattr" ListXattr "listxattr" Open "open" ReadLink "readlink" Access "access";
    Action: Chmod "chmod" Chown "chown" Link "link" RemoveXattr "removexattr" Rename "rename" RmDir "rmdir"
        SetXattr "setxattr" Truncate "truncate" Unlink "unlink" Utimens "utimens";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pfrd_follows_free_space() {
        fastrand::seed(1);
        let candidate = |(item, blocks_available)| Candidate {
            item,
            space: StatFs { blocks_available, ..StatFs::default() },
            modified: SystemTime::UNIX_EPOCH,
        };
        let mut counts = [0; 3];
        for _ in 0..4000 {
            counts[BranchPolicy::PFRD.choose([(0, 100), (1, 0), (2, 300)].map(candidate).into())[0]] += 1;
        }
        assert!((900..1100).contains(&counts[0]) && counts[1] == 0, "{counts:?}");
    }
}
