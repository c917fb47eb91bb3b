//! A process's table of names.

use std::collections::HashMap;
use std::sync::Arc;

use super::NameId;

/// Gives each distinct text one small number, counting up from 1.
#[derive(Clone, Debug, Default)]
pub struct Names {
    texts: Vec<Arc<str>>,
    ids: HashMap<Arc<str>, NameId>,
}

impl Names {
    pub fn intern(&mut self, text: &str) -> NameId {
        self.find(text).unwrap_or_else(|| {
            let text: Arc<str> = text.into();
            self.texts.push(text.clone());
            let id = NameId(self.texts.len() as u32);
            self.ids.insert(text, id);
            id
        })
    }

    pub fn find(&self, text: &str) -> Option<NameId> {
        if text.is_empty() { Some(NameId::NONE) } else { self.ids.get(text).copied() }
    }

    /// The text, which is empty for [`NameId::NONE`] and for an id that this table did not give.
    pub fn get(&self, id: NameId) -> &str {
        self.texts.get((id.0 as usize).wrapping_sub(1)).map_or("", |text| text)
    }
}
