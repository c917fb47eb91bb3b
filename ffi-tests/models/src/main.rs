//! Checks the ring and the listener registry with loom, which tries the orders that threads and memory allow.
//!
//! With no argument, each model must hold, and must fail once every ordering is `Relaxed`. `--each` weakens one line
//! at a time instead, and says which model notices. `MODEL [FILE:LINE]` runs one model, with that line weakened.

#[macro_use]
mod sync;

mod product;
mod registry;
mod ring;

use std::collections::BTreeMap;
use std::process::{self, Command, Output};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use product::{demand, event, os};

/// `preemptions` bounds how often a thread is interrupted in one execution. `LOOM_MAX_PREEMPTIONS` overrides it.
struct Model {
    name: &'static str,
    run: fn(),
    preemptions: Option<usize>,
}

macro_rules! models {
    ($($run:path: $preemptions:expr,)*) => { &[$(Model { name: stringify!($run), run: $run, preemptions: $preemptions }),*] };
}

const MODELS: &[Model] = models![
    ring::one_producer_and_the_writer: Some(4),
    ring::two_producers_claim_what_the_writer_frees: Some(3),
    ring::an_open_call_is_seen_whole_or_not_at_all: None,
    ring::definitions_are_read_as_they_were_mirrored: None,
    registry::no_callback_runs_before_register_or_after_unregister: Some(3),
    registry::a_listener_unregisters_itself_on_two_threads: None,
    registry::a_listener_and_its_owner_both_unregister_it: Some(5),
    registry::a_slots_next_listener_is_not_taken_for_its_last: Some(4),
    registry::events_stay_wanted_when_one_comes_as_another_goes: None,
];

fn main() {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [] => check_all(),
        [flag] if flag == "--each" => weaken_each(),
        [name, weakened @ ..] => {
            weakened.iter().for_each(|place| sync::WEAKENED.set(place.clone()).expect("one place is weakened"));
            check(MODELS.iter().find(|model| model.name == name).expect("there is such a model"));
        }
    }
}

/// Prints the number of executions, and then the places that order anything.
fn check(model: &Model) {
    static EXECUTIONS: AtomicU64 = AtomicU64::new(0);
    // The registry stops a callback's panic, and loom cannot run the destructors of an execution that has failed.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    let (mut builder, run) = (loom::model::Builder::new(), model.run);
    builder.preemption_bound = builder.preemption_bound.or(model.preemptions);
    builder.check(move || {
        EXECUTIONS.fetch_add(1, Relaxed);
        run();
    });
    println!("{} {}", EXECUTIONS.load(Relaxed), sync::ordered_places().join(" "));
}

fn in_child(model: &Model, weakened: Option<&str>) -> Output {
    Command::new(std::env::current_exe().unwrap()).arg(model.name).args(weakened).output().unwrap()
}

/// Returns the model's places.
fn require(model: &Model) -> Vec<String> {
    let Output { status, stdout, stderr } = in_child(model, None);
    assert!(status.success(), "{} fails ({status}): {}", model.name, String::from_utf8_lossy(&stderr));
    let mut words = str::from_utf8(&stdout).unwrap().split_whitespace().map(str::to_owned);
    println!("{} holds in {} executions", model.name, words.next().unwrap());
    words.collect()
}

fn check_all() {
    for model in MODELS {
        require(model);
        assert!(!in_child(model, Some(sync::EVERY_PLACE)).status.success(), "{} needs no ordering at all", model.name);
    }
}

fn weaken_each() {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    MODELS.iter().for_each(|model| require(model).into_iter().for_each(|at| users.entry(at).or_default().push(model)));
    for (place, models) in users {
        let failing = models.iter().find(|model| !in_child(model, Some(&place)).status.success());
        println!("{place} as Relaxed fails {}", failing.map_or("no model", |model| model.name));
    }
}
