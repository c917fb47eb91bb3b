//! Chooses among several copies of NCCL as the loader would. The loader itself binds the functions that we do not
//! hook, and one copy cannot use another's communicators.

use std::ffi::{CStr, CString};
use std::sync::mpsc;
use std::time::Duration;

use crate::os::loader;

/// A constructor that calls NCCL holds the loader's lock, and loses this much time.
const PATIENCE: Duration = Duration::from_secs(1);

/// Which of the definitions the code at `caller` sees.
pub fn choose(name: &CStr, definitions: &[usize], caller: usize) -> Option<usize> {
    // Python binds a library's imports as it loads it, so a copy that came later does not count.
    let global = global(name).filter(|&found| definitions.contains(&found) && place(found) < place(caller));
    global.or_else(|| {
        let holds = |library, definition| loader::at(library, |object| object.contains(definition)) == Some(true);
        dependencies(caller).into_iter().find_map(|library| definitions.iter().copied().find(|&it| holds(library, it)))
    })
}

/// Its library's place in the order of loading.
fn place(address: usize) -> Option<usize> {
    let mut place = 0;
    loader::find(|object| {
        place += 1;
        object.contains(address).then_some(place)
    })
}

/// The first definition after the shim's that everyone sees. Another thread asks, which spares the caller's `dlerror`.
fn global(name: &CStr) -> Option<usize> {
    let (name, (answer, answered)) = (name.to_owned(), mpsc::channel());
    // SAFETY: the name is a C string.
    let ask = move || _ = answer.send(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as usize);
    loader::aside(PATIENCE, ask).ok()?;
    answered.try_recv().ok()
}

/// An address in the caller's library, and in each that it needs, breadth first.
fn dependencies(caller: usize) -> Vec<usize> {
    let mut unseen = Vec::<(CString, usize)>::new();
    loader::each(|object| unseen.extend(object.soname().map(|soname| (soname.into(), object.extent().start))));
    let (mut found, mut next) = (vec![caller], 0);
    while let Some(&library) = found.get(next) {
        let needed =
            |(soname, _): &mut (CString, usize)| loader::at(library, |object| object.needs(soname)) == Some(true);
        found.extend(unseen.extract_if(.., needed).map(|(_, address)| address));
        next += 1;
    }
    found
}
