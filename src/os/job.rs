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

    fn read(var: impl Fn(&str) -> Option<String>) -> Self {
        let number = |name| var(name)?.trim().parse().ok();
        let launched = LAUNCHERS.iter().find_map(|&(rank, size, names)| {
            let name = names.iter().filter_map(|name| var(name)).collect::<Vec<_>>().join(":");
            Some(Self { rank: Some(number(rank)?), world_size: number(size), name, ..Self::default() })
        });
        Self { run_id: var("GPUTAP_RUN_ID").unwrap_or_default(), ..launched.unwrap_or_default() }
    }
}
