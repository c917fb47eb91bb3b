//! The fields that we use of one element of `traceEvents`, as their raw text. A missing field is empty.

use crate::import::json::{self, Scanned, Scanner};

#[derive(Default)]
pub struct Entry<'a> {
    pub phase: &'a [u8],
    pub category: &'a [u8],
    pub name: &'a [u8],
    pub pid: &'a [u8],
    pub tid: &'a [u8],
    pub time: &'a [u8],
    pub duration: &'a [u8],

    /// `args.name`, which names a process or a thread.
    pub label: &'a [u8],
    pub device: &'a [u8],
    pub stream: &'a [u8],
    pub correlation: &'a [u8],
    pub bytes: &'a [u8],
    /// A copy's bytes, which ROCm gives on its call alone.
    pub size: &'a [u8],
    /// Our own export gives these for calls that ran nothing.
    pub captured: &'a [u8],
    pub error: &'a [u8],
    pub shared_bytes: &'a [u8],
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub device_type: &'a [u8],
    pub address: &'a [u8],
    pub allocated: &'a [u8],
    pub reserved: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn read(scanner: &mut Scanner<'a>) -> Scanned<Self> {
        let mut entry = Self::default();
        scanner.object(|scanner, key| {
            let field = match key {
                b"ph" => &mut entry.phase,
                b"cat" => &mut entry.category,
                b"name" => &mut entry.name,
                b"pid" => &mut entry.pid,
                b"tid" => &mut entry.tid,
                b"ts" => &mut entry.time,
                b"dur" => &mut entry.duration,
                b"args" => return scanner.object(|scanner, key| entry.read_argument(scanner, key)),
                _ => return scanner.skip(),
            };
            scanner.scalar().map(|value| *field = value)
        })?;
        Ok(entry)
    }

    fn read_argument(&mut self, scanner: &mut Scanner<'a>, key: &[u8]) -> Scanned<()> {
        let field = match key {
            b"name" => &mut self.label,
            b"device" | b"Device Id" => &mut self.device,
            b"stream" => &mut self.stream,
            b"correlation" => &mut self.correlation,
            b"bytes" | b"Bytes" => &mut self.bytes,
            b"size" => &mut self.size,
            b"captured" => &mut self.captured,
            b"error" => &mut self.error,
            b"shared memory" => &mut self.shared_bytes,
            b"Device Type" => &mut self.device_type,
            b"Addr" => &mut self.address,
            b"Total Allocated" => &mut self.allocated,
            b"Total Reserved" => &mut self.reserved,
            b"grid" => return read_dimensions(scanner, &mut self.grid),
            b"block" => return read_dimensions(scanner, &mut self.block),
            _ => return scanner.skip(),
        };
        scanner.scalar().map(|value| *field = value)
    }
}

fn read_dimensions(scanner: &mut Scanner, dimensions: &mut [u32; 3]) -> Scanned<()> {
    let mut unread = dimensions.iter_mut();
    scanner.array(|scanner| {
        let size = json::integer(scanner.scalar()?).unwrap_or(0);
        unread.next().into_iter().for_each(|dimension| *dimension = size);
        Ok(())
    })
}
