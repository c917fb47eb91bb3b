//! The callback API: the one subscriber, and which callbacks it has asked for.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_void};

use crate::pointers::{In, Out, Text};
use crate::status::*;
use crate::{ids, state};

pub const DRIVER_API: u32 = 1;
pub const RUNTIME_API: u32 = 2;
pub const RESOURCE: u32 = 3;
pub const SYNCHRONIZE: u32 = 4;
const NVTX: u32 = 5;
const STATE: u32 = 6;
static DOMAINS: [u32; 6] = [DRIVER_API, RUNTIME_API, RESOURCE, SYNCHRONIZE, NVTX, STATE];

type Callback = extern "C" fn(user_data: usize, domain: u32, id: u32, data: *const c_void);

pub struct Subscriber {
    handle: usize,
    name: String,
    callback: Option<Callback>,
    user_data: usize,
    /// Domains and ids.
    enabled: BTreeSet<(u32, u32)>,
}

/// `CUpti_SubscriberParams`, as far as every version has it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Parameters {
    size: usize,
    name: Text,
    rival_name: Out<u8>,
    rival_room: usize,
}

/// The valid callback ids of a domain.
pub fn ids_of(domain: u32) -> Result<std::ops::Range<u32>> {
    let (in_12, in_13) = match domain {
        DRIVER_API => (784, 846),
        RUNTIME_API => (487, 559),
        RESOURCE => (22, 24),
        SYNCHRONIZE => (3, 3),
        NVTX => (64, 64),
        STATE => (4, 4),
        _ => return Err(INVALID_PARAMETER),
    };
    Ok(1..if state::is_13() { in_13 } else { in_12 })
}

/// Calls the subscriber, if it has asked for this callback.
pub fn deliver<T>(domain: u32, id: u32, data: *const T) {
    let state = state::lock();
    let subscriber = state.subscriber.as_ref().filter(|subscriber| subscriber.enabled.contains(&(domain, id)));
    if let Some(&Subscriber { callback: Some(callback), user_data, .. }) = subscriber {
        drop(state);
        callback(user_data, domain, id, data.cast());
    }
}

fn subscribe(out: Out<usize>, callback: Option<Callback>, user_data: usize, name: String) -> Result {
    let mut state = state::lock();
    out.check().and(require(state.subscriber.is_none(), MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED))?;
    state.subscriptions += 1;
    let handle = 0x3f00_0000_0000 + state.subscriptions * 0x40;
    state.subscriber = Some(Subscriber { handle, name, callback, user_data, enabled: BTreeSet::new() });
    out.set(handle)
}

fn with_subscriber<T>(handle: usize, body: impl FnOnce(&mut Subscriber) -> T) -> Result<T> {
    let mut state = state::lock();
    state.subscriber.as_mut().filter(|subscriber| subscriber.handle == handle).map(body).ok_or(INVALID_PARAMETER)
}

fn switch(on: u32, handle: usize, domain: u32, ids: impl Iterator<Item = u32>) -> Result {
    with_subscriber(handle, |subscriber| {
        for id in ids {
            match on {
                0 => subscriber.enabled.remove(&(domain, id)),
                _ => subscriber.enabled.insert((domain, id)),
            };
        }
    })
}

api! { logged;
    fn cuptiSubscribe(out: Out<usize>, callback: Option<Callback>, user_data: usize) {
        subscribe(out, callback, user_data, "CUPTI".into())
    }
    fn cuptiSubscribe_v2(out: Out<usize>, callback: Option<Callback>, user_data: usize, parameters: In<Parameters>) {
        require(state::is_13(), NOT_SUPPORTED)?;
        if parameters.is_null() {
            return subscribe(out, callback, user_data, "CUPTI".into());
        }
        valid(parameters.cast::<usize>().get()? >= size_of::<Parameters>())?;
        let Parameters { name, rival_name, rival_room, .. } = parameters.get()?;
        if let Some(rival) = &state::lock().subscriber {
            let _ = rival_name.set_text(rival_room.min(4096) as i32, &rival.name);
        }
        let name = name.text().map_or("CUPTI".into(), |name| format!("CUPTI for {}", name.to_string_lossy()));
        subscribe(out, callback, user_data, name)
    }
    fn cuptiUnsubscribe(handle: usize) {
        state::lock().subscriber.take_if(|subscriber| subscriber.handle == handle).map(drop).ok_or(INVALID_PARAMETER)
    }
    fn cuptiEnableCallback(on: u32, handle: usize, domain: u32, id: u32) {
        valid(ids_of(domain)?.contains(&id))?;
        switch(on, handle, domain, id..=id)
    }
    fn cuptiEnableDomain(on: u32, handle: usize, domain: u32) {
        switch(on, handle, domain, ids_of(domain)?)
    }
    fn cuptiEnableAllDomains(on: u32, handle: usize) {
        DOMAINS.iter().try_for_each(|domain| switch(on, handle, *domain, ids_of(*domain)?))
    }
}

api! { quiet;
    fn cuptiGetCallbackState(out: Out<u32>, handle: usize, domain: u32, id: u32) {
        valid(ids_of(domain)?.contains(&id))?;
        out.set(with_subscriber(handle, |subscriber| subscriber.enabled.contains(&(domain, id)))?.into())
    }
    fn cuptiSupportedDomains(count: Out<usize>, table: Out<*const u32>) {
        count.set(DOMAINS.len()).and(table.set(DOMAINS.as_ptr()))
    }
    fn cuptiGetCallbackName(domain: u32, id: u32, out: Out<*const c_char>) {
        let known = domain == DRIVER_API && ids_of(domain).is_ok_and(|ids| ids.contains(&id));
        let name = ids::name_of(id).filter(|_| known);
        out.set(name.map_or(std::ptr::null(), |name| name.as_ptr())).and(valid(name.is_some()))
    }
}
