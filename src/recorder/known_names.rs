//! The names that a thread has used of late, so that threads which report by name do not meet at the table's lock.

use std::ffi::CStr;

use super::definitions;
use crate::event::NameId;
use crate::os::thread::per_thread;

const SLOTS: usize = 512;
/// Longer names go to the table each time, which keeps a thread's share under 256 KiB.
const LONGEST_BYTES: usize = 480;

per_thread!(fn with_slots(Vec<(Vec<u8>, NameId)>));

/// The slot goes by the text's address, since most names are constants. The text itself decides.
pub fn id(name: &CStr) -> NameId {
    let (text, define) = (name.to_bytes(), || definitions::name(&name.to_string_lossy()));
    if text.len() > LONGEST_BYTES {
        return define();
    }
    with_slots(|slots| {
        slots.resize(SLOTS, Default::default());
        let spread = (text.as_ptr() as u64 ^ (text.len() as u64) << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (known, id) = &mut slots[(spread >> (64 - SLOTS.ilog2())) as usize];
        if known != text {
            *id = define();
            text.clone_into(known);
        }
        *id
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_that_is_reused_gets_the_id_of_what_it_holds_now() {
        let mut buffer = *b"known a\0";
        for letter in *b"aabab" {
            buffer[6] = letter;
            let name = CStr::from_bytes_with_nul(&buffer).unwrap();
            assert_eq!(definitions::text(id(name)), name.to_str().unwrap());
        }
    }
}
