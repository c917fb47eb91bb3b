//! What the names of ranges and kernels plainly mean.

/// The letters of a name, in lower case: `Train_Step #12` gives `trainstep`.
fn letters(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphabetic()).flat_map(char::to_lowercase).collect()
}

/// For a name that says "one iteration of the main loop", a number that it shares with its siblings.
pub fn step_family(name: &str) -> Option<usize> {
    const FAMILIES: [&str; 12] = [
        "profilerstep",
        "step",
        "trainstep",
        "trainingstep",
        "globalstep",
        "decodestep",
        "iteration",
        "iter",
        "trainiteration",
        "trainingiteration",
        "trainiter",
        "batch",
    ];
    let letters = letters(name.get(..name.len().min(64))?);
    FAMILIES.iter().position(|&family| family == letters)
}

pub fn fetches_input(name: &str) -> bool {
    const PARTS: [&str; 9] = [
        "dataload",
        "loaddata",
        "loadbatch",
        "nextbatch",
        "getbatch",
        "fetchbatch",
        "batchgenerator",
        "inputpipeline",
        "iteratorgetnext",
    ];
    let letters = letters(name);
    PARTS.iter().any(|part| letters.contains(part))
}

/// Whether a kernel moves data between devices: NCCL, RCCL, NVSHMEM, MSCCL, DeepEP, and the all-reduces of servers.
pub fn communicates(kernel: &str) -> bool {
    const PARTS: [&str; 10] = [
        "ncclkernel",
        "nccldevkernel",
        "ncclsymk",
        "ncclallreduce",
        "rccl",
        "msccl",
        "nvshmem",
        "deepep",
        "crossdevicereduce",
        "shotallreduce",
    ];
    let letters = letters(kernel.split(['<', '(']).next().unwrap_or_default());
    PARTS.iter().any(|part| letters.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_mean_something() {
        assert!(["step", "Step 12", "train_step#3", "iteration=7"].iter().all(|name| step_family(name).is_some()));
        assert_eq!(step_family("step 1"), step_family("STEP_2"));
        let others = ["Optimizer.step#SGD.step", "optimizer_step", "batch_norm", "stepper", ""];
        assert!(others.iter().all(|name| step_family(name).is_none()));
        assert!(fetches_input("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"));
        assert!(fetches_input("load batch") && !fetches_input("load_state_dict"));
        assert!(communicates("_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LL") && communicates("rccl_main_kernel"));
        assert!(communicates("void vllm::cross_device_reduce_1stage<half, 8>(vllm::RankData*)"));
        assert!(!communicates("void softmax<BlockAllReduce>(float*)") && !communicates("reduce_kernel"));
    }
}
