//! Finds the kernels, their parameters and the variables in PTX, a cubin or a fatbin.

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::sync::Arc;

use crate::os;
use crate::prelude::*;

const ELF: u32 = u32::from_le_bytes(*b"\x7fELF");
const FATBIN: u32 = 0xba55_ed50;
/// The struct that nvcc puts around a fatbin in a host program.
const FATBIN_WRAPPER: u32 = 0x4662_43b1;

pub struct Kernel {
    pub name: CString,
    /// Where each parameter lies in the argument buffer.
    pub parameters: Vec<Range<usize>>,
}

impl Kernel {
    pub fn text(&self) -> &str {
        self.name.to_str().unwrap_or_default()
    }

    pub fn argument_bytes(&self) -> usize {
        self.parameters.iter().map(|parameter| parameter.end).max().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Image {
    pub kernels: Vec<Arc<Kernel>>,
    /// Names and sizes.
    pub variables: Vec<(String, u64)>,
}

/// The bytes of an image in the program's memory. Only its own headers tell how long it is.
pub fn extent<'a>(image: In<u8>) -> Result<&'a [u8]> {
    if (0..4).any(|index| image.at(index) == Ok(0)) {
        return Err(INVALID_IMAGE);
    }
    let length = match image.cast::<u32>().get()? {
        FATBIN_WRAPPER => return extent(image.cast::<In<u8>>().at(1)?),
        FATBIN => image.cast::<usize>().at(1)?.checked_add(16),
        ELF => {
            let header = image.slice(64)?;
            let end = |offset, size, count| {
                number(header, offset, 8)?.checked_add(number(header, size, 2)? * number(header, count, 2)?)
            };
            end(0x28, 0x3a, 0x3c).max(end(0x20, 0x36, 0x38))
        }
        _ => Some(image.cast().text()?.count_bytes()),
    };
    image.slice(length.ok_or(INVALID_IMAGE)?)
}

pub fn parse(bytes: &[u8]) -> Result<Image> {
    match number(bytes, 0, 4).map(|magic| magic as u32) {
        Some(ELF) => cubin(bytes).ok_or(INVALID_IMAGE),
        Some(FATBIN) => fatbin(bytes),
        _ => ptx(&String::from_utf8_lossy(bytes)),
    }
}

fn number(bytes: &[u8], offset: usize, size: usize) -> Option<usize> {
    Some(part(bytes, offset, size)?.iter().rfold(0, |value, byte| value << 8 | usize::from(*byte)))
}

fn part(bytes: &[u8], offset: usize, size: usize) -> Option<&[u8]> {
    bytes.get(offset..)?.get(..size)
}

fn ptx(text: &str) -> Result<Image> {
    let code: String = text.lines().flat_map(|line| [line.split("//").next().unwrap_or(""), "\n"]).collect();
    require(code.contains(".version"), INVALID_IMAGE)?;
    require(code.contains(".target") && code.matches('{').count() == code.matches('}').count(), INVALID_PTX)?;
    let kernels = code.split(".entry").skip(1).map(|rest| ptx_kernel(rest).map(Arc::new));
    let declares = |line: &&str| {
        let line = line.trim().trim_start_matches(".visible ");
        line.starts_with(".global ") || line.starts_with(".const ")
    };
    let variables = code.lines().filter(declares).filter_map(|line| ptx_variable(line.split(['=', ';']).next()?));
    let variables = variables.map(|(name, size, _)| (name.to_owned(), size as u64)).collect();
    Ok(Image { kernels: kernels.collect::<Option<_>>().ok_or(INVALID_PTX)?, variables })
}

fn ptx_kernel(text: &str) -> Option<Kernel> {
    let head = &text[..text.find(['{', ';'])?];
    let (name, list) = head.split_once('(').unwrap_or((head, ")"));
    let mut parameters: Vec<Range<usize>> = Vec::new();
    for declaration in list.split_once(')')?.0.split(',').filter(|declaration| !declaration.trim().is_empty()) {
        let (_, size, alignment) = ptx_variable(declaration)?;
        let start = parameters.last().map_or(0, |last| last.end).checked_next_multiple_of(alignment)?;
        parameters.push(start..start.checked_add(size).filter(|end| *end < 1 << 15)?);
    }
    Some(Kernel { name: CString::new(name.split_whitespace().next()?).ok()?, parameters })
}

/// The name, size and alignment in a declaration such as `.param .align 8 .b8 name[24]`.
fn ptx_variable(declaration: &str) -> Option<(&str, usize, usize)> {
    let words: Vec<_> = declaration.split_whitespace().collect();
    let bits =
        |word: &&str| word.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.split('.').next()?.parse().ok();
    let element = words.iter().find_map(bits).map(|bits: usize| bits / 8)?;
    // After `.ptr`, an alignment is that of the memory pointed at.
    let stated = words.windows(2).find(|pair| pair[0] == ".align" && !declaration.contains(".ptr"));
    let alignment = stated.map_or(Some(element), |pair| pair[1].parse().ok())?;
    let (name, count) = words.last()?.split_once('[').unwrap_or((words.last()?, "1]"));
    Some((name, element.checked_mul(count.strip_suffix(']')?.parse().ok()?)?, alignment))
}

fn cubin(bytes: &[u8]) -> Option<Image> {
    const CUDA_MACHINE: usize = 190;
    const SYMBOL_TABLE: usize = 2;
    const OBJECT: u8 = 1;
    const FUNCTION: u8 = 2;
    const IS_ENTRY: u8 = 0x10;
    number(bytes, 0x12, 2).filter(|machine| *machine == CUDA_MACHINE)?;
    let headers: Vec<_> = part(bytes, number(bytes, 0x28, 8)?, number(bytes, 0x3c, 2)? * 64)?.chunks(64).collect();
    let contents = |header: &[u8]| part(bytes, number(header, 24, 8)?, number(header, 32, 8)?);
    let name = |strings: usize, entry: &[u8]| {
        let text = contents(headers.get(strings)?)?.get(number(entry, 0, 4)?..)?;
        str::from_utf8(text.split(|byte| *byte == 0).next()?).ok()
    };
    let section_names = number(bytes, 0x3e, 2)?;
    let symbols = headers.iter().find(|header| number(header, 4, 4) == Some(SYMBOL_TABLE))?;
    let mut image = Image::default();
    for symbol in contents(symbols)?.chunks_exact(24) {
        let symbol_name = name(number(symbols, 40, 4)?, symbol)?;
        match symbol[4] & 0xf {
            FUNCTION if symbol[5] & IS_ENTRY != 0 => {
                let wanted = format!(".nv.info.{symbol_name}");
                let info = headers.iter().find(|header| name(section_names, header) == Some(&wanted))?;
                let (name, parameters) = (CString::new(symbol_name).ok()?, cubin_parameters(contents(info)?)?);
                image.kernels.push(Arc::new(Kernel { name, parameters }));
            }
            OBJECT if !symbol_name.starts_with('.') => {
                image.variables.push((symbol_name.to_owned(), number(symbol, 16, 8)? as u64));
            }
            _ => {}
        }
    }
    Some(image)
}

/// Reads a kernel's `.nv.info` section: records of a format, an attribute and a value or a length.
fn cubin_parameters(mut info: &[u8]) -> Option<Vec<Range<usize>>> {
    const HAS_LENGTH: u8 = 4;
    const PARAMETER: u8 = 0x17;
    const LARGE_PARAMETER: u8 = 0x45;
    let mut parameters = Vec::new();
    while let [format, attribute, ..] = *info {
        let body = part(info, 4, if format == HAS_LENGTH { number(info, 2, 2)? } else { 0 })?;
        if matches!(attribute, PARAMETER | LARGE_PARAMETER) {
            let size = if attribute == PARAMETER { number(body, 8, 4)? >> 18 } else { number(body, 8, 2)? };
            parameters.push((number(body, 4, 2)?, number(body, 6, 2)?, size));
        }
        info = &info[4 + body.len()..];
    }
    parameters.sort_unstable();
    Some(parameters.into_iter().map(|(_, offset, size)| offset..offset + size).collect())
}

/// Every entry of a fatbin has the same kernels, so the first that can be read serves, whatever its architecture.
fn fatbin(bytes: &[u8]) -> Result<Image> {
    const PTX_OR_CUBIN: [Option<usize>; 2] = [Some(1), Some(2)];
    const LZ4: usize = 0x2000;
    const ZSTD: usize = 0x8000;
    let mut rest = bytes.get(16..).ok_or(INVALID_IMAGE)?;
    while let Some((header, size)) = number(rest, 4, 4).filter(|header| *header >= 64).zip(number(rest, 8, 8)) {
        let payload = part(rest, header, size).ok_or(INVALID_IMAGE)?;
        let unpack = || {
            let (packed, size) = (payload.get(..number(rest, 16, 4)?)?, number(rest, 56, 8).filter(|n| *n < 1 << 32)?);
            match number(rest, 40, 8)? & (LZ4 | ZSTD) {
                0 => Some(payload.to_vec()),
                LZ4 => lz4(packed),
                _ => zstd(packed, size),
            }
        };
        if let Some(code) = PTX_OR_CUBIN.contains(&number(rest, 0, 2)).then(unpack).flatten() {
            return parse(&code);
        }
        rest = &rest[header + size..];
    }
    Err(NO_BINARY_FOR_GPU)
}

fn lz4(packed: &[u8]) -> Option<Vec<u8>> {
    fn length(nibble: u8, input: &mut impl Iterator<Item = u8>) -> Option<usize> {
        let (mut length, mut more) = (usize::from(nibble), nibble == 15);
        while more {
            let byte = input.next()?;
            (length, more) = (length + usize::from(byte), byte == 255);
        }
        Some(length)
    }
    let (mut input, mut output) = (packed.iter().copied(), Vec::new());
    while let Some(token) = input.next() {
        let literals = length(token >> 4, &mut input)?;
        output.extend(input.by_ref().take(literals));
        let Some((low, high)) = input.next().zip(input.next()) else { break };
        let start = output.len().checked_sub(u16::from_le_bytes([low, high]).into())?;
        for index in start..start + length(token & 15, &mut input)? + 4 {
            output.push(*output.get(index)?);
        }
    }
    Some(output)
}

fn zstd(packed: &[u8], size: usize) -> Option<Vec<u8>> {
    type Decompress = unsafe extern "C" fn(*mut u8, usize, *const u8, usize) -> usize;
    let Some(decompress) = os::symbol(c"libzstd.so.1", c"ZSTD_decompress") else {
        os::complain("the simulator needs libzstd.so.1 to read a compressed fatbin; install it");
        return None;
    };
    let mut output = vec![0; size];
    // SAFETY: this is the function's signature, and both buffers are as long as stated.
    let written = unsafe {
        std::mem::transmute::<*mut c_void, Decompress>(decompress.as_ptr())(
            output.as_mut_ptr(),
            size,
            packed.as_ptr(),
            packed.len(),
        )
    };
    // An error is a huge count.
    (written <= size).then_some(output)
}
