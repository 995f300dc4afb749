//! What a launcher tells each of its ranks, in the environment.

use alloc::format;
use alloc::string::String;

/// A launch on several nodes. All of its nodes' `here` add up to `total`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    /// Tells it from others of the same script, where the launcher does.
    pub name: String,
    pub total: u64,
    pub here: u64,
    pub rank: u64,
}

/// The variables of Open MPI, MPICH and Slurm for the total, this node's part, the rank and the launch.
/// Either MPI may run under Slurm, which is counted in nodes.
const LAUNCHERS: [[&str; 4]; 3] = [
    ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK", "PMIX_NAMESPACE"],
    ["PMI_SIZE", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_KVSNAME"],
    ["SLURM_STEP_NUM_NODES", "", "SLURM_PROCID", "SLURM_STEP_ID"],
];

impl Launch {
    /// `None` for a process that is no rank, or whose launch has one node.
    pub fn of<T: AsRef<[u8]>>(variable: impl Fn(&str) -> Option<T>) -> Option<Self> {
        let number = |name: &str| str::from_utf8(variable(name)?.as_ref()).ok()?.parse::<u64>().ok();
        let read = |&[total, here, rank, name]: &[&str; 4]| {
            let (total, here) = (number(total)?, if here.is_empty() { 1 } else { number(here)? });
            let name = format!("{total}-{:x}", variable(name).map_or(0, |name| shunt_log::crc32c(name.as_ref())));
            Some(Self { name, total, here, rank: number(rank)? })
        };
        LAUNCHERS.iter().find_map(read).filter(|launch| launch.total > launch.here)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &str) -> Option<(u64, u64, u64)> {
        let variable = |name: &str| variables.split(' ').find_map(|each| each.strip_prefix(name)?.strip_prefix('='));
        Launch::of(variable).map(|launch| (launch.total, launch.here, launch.rank))
    }

    #[test]
    fn the_innermost_launcher_counts() {
        let slurm = "SLURM_STEP_NUM_NODES=3 SLURM_PROCID=5";
        assert_eq!(launch(&format!("{slurm} PMI_SIZE=12 PMI_RANK=5")), Some((3, 1, 5)));
        assert_eq!(launch(&format!("{slurm} PMI_SIZE=12 PMI_RANK=7 MPI_LOCALNRANKS=4")), Some((12, 4, 7)));
        assert_eq!(launch("OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4 OMPI_COMM_WORLD_RANK=1"), None);
        assert_eq!(launch(""), None);
    }
}
