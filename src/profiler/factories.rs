//! The process's profiler factories, in the order in which they were registered.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Context, Factory, Failure, Session, take_turn};
use crate::demand::Untraced;

/// The handle of the factory that comes first and stays.
pub const BUILT_IN: u64 = 0;

/// No callback runs under this lock.
static FACTORIES: Mutex<BTreeMap<u64, Arc<dyn Factory>>> = Mutex::new(BTreeMap::new());
/// Held while factories are being called.
static CREATING: Mutex<()> = Mutex::new(());

/// Factories are called in the order of their handles.
pub fn register(handle: u64, factory: impl Factory + 'static) {
    FACTORIES.lock().insert(handle, Arc::new(factory));
}

/// Waits for the factory's running call and drops it. Inside a callback it leaves the dropping to that call.
pub fn unregister(handle: u64) -> bool {
    let factory = if handle == BUILT_IN { None } else { FACTORIES.lock().remove(&handle) };
    if factory.is_some() {
        drop(take_turn(&CREATING));
    }
    let _untraced = Untraced::enter();
    factory.map(drop).is_some()
}

pub fn any_after(handle: u64) -> bool {
    FACTORIES.lock().last_key_value().is_some_and(|(&last, _)| last > handle)
}

/// Asks each factory for a profiler. One that is registered meanwhile is not asked.
pub fn create_profilers(context: &Context) -> Result<Session, Failure> {
    let _turn = take_turn(&CREATING)?;
    let handles: Vec<u64> = FACTORIES.lock().keys().copied().collect();
    let still_registered = handles.iter().filter_map(|handle| FACTORIES.lock().get(handle).cloned());
    Ok(Session::new(still_registered.filter_map(|factory| Some((factory.name().into(), factory.create(context)?)))))
}
