//! Tables of objects by handle. As on a real driver, the handle of a destroyed object is soon given out again.

use std::ops::{Index, IndexMut};

use crate::status::{Error, Result};

/// Looks like a pointer, but points at nothing: a tool that reads through one crashes.
pub type Handle = u64;

const FIRST: Handle = 0x3000_0000_0000;
const SPACING: u64 = 0x40;

/// `KIND` keeps the handles of different tables apart, and `MISSING` is the error for a bad one.
pub struct Table<T, const KIND: u64, const MISSING: u32> {
    slots: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T, const KIND: u64, const MISSING: u32> Default for Table<T, KIND, MISSING> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }
}

impl<T, const KIND: u64, const MISSING: u32> Table<T, KIND, MISSING> {
    const BASE: Handle = FIRST + (KIND << 36);

    fn slot(handle: Handle) -> usize {
        if handle.is_multiple_of(SPACING) { (handle.wrapping_sub(Self::BASE) / SPACING) as usize } else { usize::MAX }
    }

    pub fn insert(&mut self, value: T) -> Handle {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(value);
        Self::BASE + slot as u64 * SPACING
    }

    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.slots.get(Self::slot(handle)).and_then(Option::as_ref).ok_or(Error(MISSING))
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.slots.get_mut(Self::slot(handle)).and_then(Option::as_mut).ok_or(Error(MISSING))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        let value = self.slots.get_mut(Self::slot(handle)).and_then(Option::take).ok_or(Error(MISSING))?;
        self.vacant.push(Self::slot(handle));
        Ok(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(slot, value)| Some((Self::BASE + slot as u64 * SPACING, value.as_ref()?)))
    }

    pub fn find_all(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        self.iter().filter(|(_, value)| wanted(value)).map(|(handle, _)| handle).collect()
    }

    pub fn remove_all(&mut self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        self.find_all(wanted).into_iter().filter_map(|handle| self.remove(handle).ok()).collect()
    }
}

/// For handles that have been checked.
impl<T, const KIND: u64, const MISSING: u32> Index<Handle> for Table<T, KIND, MISSING> {
    type Output = T;

    fn index(&self, handle: Handle) -> &T {
        self.get(handle).expect("the handle was checked")
    }
}

impl<T, const KIND: u64, const MISSING: u32> IndexMut<Handle> for Table<T, KIND, MISSING> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.get_mut(handle).expect("the handle was checked")
    }
}
