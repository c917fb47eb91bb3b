//! Kernels' names for all threads, each found with one load.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Handle;
use crate::event::NameId;

const SLOTS: usize = 4096;
/// A slot has a handle above this many bits of a name, or is 0.
const NAME_BITS: u32 = 16;

/// The first handle to reach a slot keeps it, so that threads do not take the slot's cache line from one another.
pub struct NameSlots([AtomicU64; SLOTS]);

impl NameSlots {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; SLOTS])
    }

    #[inline(always)]
    fn slot(&self, handle: Handle) -> &AtomicU64 {
        &self.0[(handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize]
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<NameId> {
        let word = self.slot(handle).load(Relaxed);
        (word >> NAME_BITS == handle && word != 0).then_some(NameId(word as u32 % (1 << NAME_BITS)))
    }

    pub fn offer(&self, handle: Handle, name: NameId) {
        let slot = self.slot(handle);
        if slot.load(Relaxed) == 0 && handle.leading_zeros() >= NAME_BITS && name.0 >> NAME_BITS == 0 {
            slot.store(handle << NAME_BITS | u64::from(name.0), Relaxed);
        }
    }

    pub fn clear(&self) {
        self.0.iter().filter(|slot| slot.load(Relaxed) != 0).for_each(|slot| slot.store(0, Relaxed));
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_handle_gets_its_own_name_or_none() {
        let (slots, mut rng) = (NameSlots::new(), fastrand::Rng::with_seed(1));
        let mut number = || rng.u64(..) >> rng.u32(..64);
        let names: HashMap<_, _> = (0..3 * SLOTS).map(|_| (number(), NameId(number() as u32))).collect();
        names.iter().for_each(|(&handle, &name)| slots.offer(handle, name));
        let found: Vec<_> = names.iter().filter_map(|(&handle, &name)| Some((slots.get(handle)?, name))).collect();
        assert!(found.len() > SLOTS / 8 && found.iter().all(|(got, name)| got == name));
        slots.clear();
        assert!(names.keys().chain([&0]).all(|&handle| slots.get(handle).is_none()));
    }
}
