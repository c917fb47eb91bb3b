//! Protocol buffers without a schema, and a mutator that changes one field at any depth and keeps the lengths true.

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

#[derive(Clone, PartialEq)]
pub enum Value {
    Number(u64),
    Fixed(u64),
    Bytes(Vec<u8>),
}

#[derive(Clone, Default)]
pub struct Message(pub Vec<(u32, Value)>);

impl Message {
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = decode_varint(&mut bytes).ok().filter(|key| (8..1 << 16).contains(key))?;
            let value = match key % 8 {
                0 => Value::Number(decode_varint(&mut bytes).ok()?),
                1 => Value::Fixed(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
                2 => {
                    let length = decode_varint(&mut bytes).ok()?;
                    Value::Bytes(bytes.split_off(..length as usize)?.to_vec())
                }
                _ => return None,
            };
            fields.push((key as u32 / 8, value));
        }
        Some(Self(fields))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (tag, value) in &self.0 {
            let (wire_type, number, bytes) = match value {
                Value::Number(number) => (0, Some(*number), &[][..]),
                Value::Fixed(number) => (1, None, &number.to_le_bytes()[..]),
                Value::Bytes(bytes) => (2, Some(bytes.len() as u64), &bytes[..]),
            };
            [u64::from(*tag) * 8 + wire_type].into_iter().chain(number).for_each(|it| encode_varint(it, &mut out));
            out.extend(bytes);
        }
        out
    }

    pub fn add(&mut self, tag: u32, bytes: impl Into<Vec<u8>>) -> &mut Self {
        self.0.push((tag, Value::Bytes(bytes.into())));
        self
    }

    pub fn bytes_of(&self, wanted: u32) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(move |(tag, value)| match value {
            Value::Bytes(bytes) if *tag == wanted => Some(&bytes[..]),
            _ => None,
        })
    }

    pub fn of_numbers(numbers: impl IntoIterator<Item = u64>) -> Self {
        Self(numbers.into_iter().map(|number| (1, Value::Number(number))).collect())
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.0.iter().filter_map(|(_, value)| if let Value::Number(it) = value { Some(*it) } else { None }).collect()
    }
}

/// None if the bytes are no message.
pub fn mutate(bytes: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut message = Message::parse(bytes).filter(|message| !message.0.is_empty())?;
    let fields = &mut message.0;
    let [at, other] = [(); 2].map(|()| random.usize(..fields.len()));
    let neighbour = if let Value::Number(number) = fields[other].1 { number } else { 0 };
    match (random.u8(..32), &mut fields[at].1) {
        (0, _) => drop(fields.remove(at)),
        (1 | 2, _) => fields.insert(other, fields[at].clone()),
        (3, _) => fields.swap(at, other),
        (4, _) => fields.insert(at + 1, (random.u32(1..20), Value::Number(changed(0, neighbour, random)))),
        (5, _) => fields[at].0 = random.u32(1..20),
        (_, Value::Number(number) | Value::Fixed(number)) => *number = changed(*number, neighbour, random),
        (choice, Value::Bytes(bytes)) => {
            let inner = (choice > 6).then(|| mutate(bytes, random)).flatten();
            *bytes = inner.or_else(|| mutate_packed(bytes, random)).unwrap_or_else(|| {
                let (size, most) = (bytes.len(), bytes.len() + 64);
                bytes.resize(most, 0);
                let size = libfuzzer_sys::fuzzer_mutate(bytes, size, most);
                bytes[..size].to_vec()
            });
        }
    }
    Some(message.encode())
}

fn mutate_packed(mut bytes: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut numbers = Vec::from_iter(std::iter::from_fn(|| decode_varint(&mut bytes).ok()));
    let at = (random.bool() && !numbers.is_empty()).then(|| random.usize(..numbers.len()))?;
    numbers[at] = changed(numbers[at], numbers[random.usize(..numbers.len())], random);
    let mut out = Vec::new();
    numbers.into_iter().for_each(|number| encode_varint(number, &mut out));
    Some(out)
}

/// Sums overflow and tables burst at the ends of a type's range, which random bytes seldom reach.
fn changed(number: u64, neighbour: u64, random: &mut Rng) -> u64 {
    let near = |number: u64, random: &mut Rng| number.wrapping_add_signed(random.i64(-2..3));
    match random.u8(..8) {
        0 => random.u64(..20),
        1 => near(neighbour, random),
        2 => near(number, random),
        3 => near([0, 1 << 16, 1 << 31, 1 << 32, 1 << 63][random.usize(..5)], random),
        4 => u64::MAX >> random.u8(..2),
        5 => random.u64(..) >> random.u8(..64),
        _ => number ^ 1 << random.u8(..64),
    }
}
