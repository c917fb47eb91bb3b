//! LEB128 varints, written and read a word at a time. Their lengths follow no pattern, so a loop over their bytes would
//! spend its time on wrong guesses.

/// The top bit of each byte, which says that another byte follows.
const MORE: u64 = 0x8080_8080_8080_8080;
/// What one [`Varints::append`] may write: 25 varints of 10 bytes.
const WINDOW_BYTES: usize = 256;

/// A growing run of varints.
#[derive(Default)]
pub struct Varints {
    room: Vec<u8>,
    length: usize,
}

/// The room at the end of a run, with slack for a whole word at any place in it.
pub struct Window<'a> {
    room: &'a mut [u8; WINDOW_BYTES + 8],
    length: u8,
}

impl Varints {
    #[inline(always)]
    pub fn append(&mut self, write: impl FnOnce(&mut Window)) {
        if self.room.len() - self.length < WINDOW_BYTES + 8 {
            self.room.resize(self.length + self.length / 2 + 16 * WINDOW_BYTES, 0);
        }
        let mut window = Window { room: self.room[self.length..].first_chunk_mut().expect("it has grown"), length: 0 };
        write(&mut window);
        self.length += usize::from(window.length);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.length]
    }
}

impl Window<'_> {
    #[inline(always)]
    pub fn put(&mut self, mut number: u64) {
        if number < 1 << 14 {
            let long = u64::from(number >= 0x80);
            return self.put_bytes(number & 0x7f | long << 7 | number >> 7 << 8, 1 + long as u8);
        }
        if number >= 1 << 56 {
            self.put_bytes(spread(number) | MORE, 8);
            number >>= 56;
        }
        let length = (number.ilog2() / 7 + 1) as u8;
        self.put_bytes(spread(number) | MORE & ((1 << (8 * (length - 1))) - 1), length);
    }

    /// Appends the lowest `count` bytes as they are.
    #[inline(always)]
    pub fn put_bytes(&mut self, bytes: u64, count: u8) {
        self.room[usize::from(self.length)..][..8].copy_from_slice(&bytes.to_le_bytes());
        self.length += count;
    }
}

/// The lowest 56 bits, seven to a byte.
#[inline(always)]
fn spread(number: u64) -> u64 {
    let halves = number & 0x0fff_ffff | (number << 4) & 0x0fff_ffff_0000_0000;
    let quarters = halves & 0x0000_3fff_0000_3fff | (halves << 2) & 0x3fff_0000_3fff_0000;
    quarters & 0x007f_007f_007f_007f | (quarters << 1) & 0x7f00_7f00_7f00_7f00
}

/// Takes a varint off the front.
#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let word = bytes.first_chunk().map(|word| u64::from_le_bytes(*word));
    let Some(word) = word.filter(|word| word & MORE != MORE) else { return take_slowly(bytes) };
    if word & 0x8080 != 0x8080 {
        let long = word >> 7 & 1;
        *bytes = &bytes[1 + long as usize..];
        return Some(word & 0x7f | ((word >> 1 & 0x3f80) * long));
    }
    let ends = !word & MORE;
    *bytes = &bytes[ends.trailing_zeros() as usize / 8 + 1..];
    let word = word & (ends ^ (ends - 1));
    let quarters = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let halves = quarters & 0x0000_3fff_0000_3fff | (quarters & 0x3fff_0000_3fff_0000) >> 2;
    Some(halves & 0x0fff_ffff | (halves & 0x0fff_ffff_0000_0000) >> 4)
}

#[inline(always)]
fn take_slowly(bytes: &mut &[u8]) -> Option<u64> {
    let mut rest = *bytes;
    let number = prost::encoding::decode_varint(&mut rest).ok()?;
    *bytes = rest;
    Some(number)
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;

    #[test]
    fn they_are_protobufs_varints_at_every_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        let edges = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]);
        let numbers: Vec<u64> = edges.chain((0..20_000).map(|_| rng.u64(..) >> rng.u32(..64))).collect();
        let (mut ours, mut theirs) = (Varints::default(), Vec::new());
        for some in numbers.chunks(25) {
            ours.append(|window| some.iter().for_each(|&number| window.put(number)));
            some.iter().for_each(|&number| prost::encoding::encode_varint(number, &mut theirs));
        }
        assert_eq!(ours.bytes(), theirs);
        let mut rest = &theirs[..];
        assert_eq!(std::iter::from_fn(|| take(&mut rest)).collect::<Vec<_>>(), numbers);
        assert_eq!(take(&mut &[0x80; 12][..]), None);
    }
}
