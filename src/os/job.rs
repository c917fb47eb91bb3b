//! This process's place in a job, as its launcher tells it in the environment.

use std::env;

/// The variables of one launcher: the rank, the number of ranks, and those that together name one attempt at a job.
type Launcher = (&'static str, &'static str, &'static [&'static str]);

/// An inner launcher comes before an outer one, since Slurm often starts torchrun or MPI.
const LAUNCHERS: [Launcher; 5] = [
    ("RANK", "WORLD_SIZE", &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"]),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", &["PMIX_NAMESPACE"]),
    ("PMI_RANK", "PMI_SIZE", &["PMI_JOBID", "SLURM_JOB_ID", "SLURM_STEP_ID"]),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS", &["PMIX_NAMESPACE"]),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", &["SLURM_JOB_ID", "SLURM_STEP_ID"]),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub name: String,
    /// Shared by all the processes of one `gputap run`.
    pub run_id: String,
}

impl Job {
    /// It races with `setenv`, so it is not for our own threads.
    pub fn from_environment() -> Self {
        Self::read(|name| env::var(name).ok())
    }

    pub fn read(var: impl Fn(&str) -> Option<String>) -> Self {
        let number = |name| var(name)?.trim().parse().ok();
        let launched = LAUNCHERS.iter().find_map(|&(rank, size, names)| {
            let name = names.iter().filter_map(|name| var(name)).collect::<Vec<_>>().join(":");
            Some(Self { rank: Some(number(rank)?), world_size: number(size), name, ..Self::default() })
        });
        Self { run_id: var("GPUTAP_RUN_ID").unwrap_or_default(), ..launched.unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &str) -> (Option<u32>, Option<u32>, String) {
        let value = |name: &str| environment.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let job = Job::read(|name| value(name).map(String::from));
        (job.rank, job.world_size, job.name)
    }

    #[test]
    fn the_innermost_launcher_tells_the_rank() {
        let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=77 SLURM_STEP_ID=0";
        assert_eq!(read(slurm), (Some(1), Some(2), "77:0".into()));
        let torchrun = format!("{slurm} RANK=9 WORLD_SIZE=16 MASTER_ADDR=node0 MASTER_PORT=29500");
        assert_eq!(read(&torchrun), (Some(9), Some(16), "node0:29500".into()));
        let open_mpi = format!("{slurm} OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=5 PMIX_NAMESPACE=n");
        assert_eq!(read(&open_mpi), (Some(5), Some(8), "n".into()));
        assert_eq!(read("PMI_RANK=3 PMI_SIZE=4"), (Some(3), Some(4), String::new()));
    }

    #[test]
    fn a_rank_that_is_no_number_is_passed_over() {
        assert_eq!(read("RANK=-1 WORLD_SIZE=8 SLURM_PROCID=2").0, Some(2));
        assert_eq!(read("RANK= WORLD_SIZE=8"), (None, None, String::new()));
    }
}
