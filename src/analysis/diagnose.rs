//! Decides which causes of lost time are worth a finding, and puts each into words.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::causes::{Blame, Causes, Hideable};
use super::durations::median;
use super::habits::Habits;
use super::host::{Host, Place};
use super::steps::paces;
use super::units::{bytes, count, counted, percent, rate, time};
use super::{Finding, FindingKind, Span, StepRow, Summary, Usage, meaning, names};
use crate::event::{Device, NameId};

/// Fewer operations show no pattern.
pub const MIN_OPERATIONS: u64 = 8;
const MIN_AT_STAKE_NS: u64 = 100_000;
const MIN_ALLOCATION_ROUNDS: u64 = 4;
/// The first step is left out, since it warms up.
const MIN_STEPS: usize = 5;

impl FindingKind {
    /// The least share of the time, in percent, that is worth a finding. It is low where the cure is cheap.
    fn least_percent(self) -> u64 {
        match self {
            Self::DataLoading | Self::PageableCopies | Self::AllocationChurn | Self::SlowSteps => 2,
            Self::LaunchBound | Self::Synchronization | Self::ExposedCommunication => 5,
            Self::HostWork | Self::DelayedStart => 10,
        }
    }

    /// The title, and what to try.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::DataLoading => (
                "The GPU waits for the data loader",
                "Load the next batch while this one runs: more loader workers (num_workers, prefetch_factor), \
                 and cheaper decoding, or decoding on the GPU.",
            ),
            Self::HostWork => (
                "The GPU waits while the host does other work",
                "Move that work to another thread or out of the loop, or queue the next GPU work before doing it.",
            ),
            Self::LaunchBound => (
                "Launch-bound: kernels finish faster than the host can issue them",
                "Launch less often: replay a CUDA graph, fuse the kernels (torch.compile, a fused optimizer), \
                 or use a larger batch.",
            ),
            Self::Synchronization => (
                "Waits and synchronous copies in the loop drain the GPU",
                "Keep results on the GPU and read them later or less often (.item(), .cpu() and printing all wait). \
                 Prepare the next step before waiting, copy asynchronously, and order streams with events.",
            ),
            Self::PageableCopies => (
                "Copies go through pageable memory",
                "Pin the host buffers (pin_memory=True, cuMemHostAlloc), and copy asynchronously on a stream of \
                 their own so that compute hides them.",
            ),
            Self::AllocationChurn => (
                "Allocation churn: memory is freed and allocated again in the loop",
                "Allocate once and reuse, or use a pool (cudaMallocAsync, a caching allocator), and do not empty \
                 its cache in the loop. A free waits for the whole device.",
            ),
            Self::ExposedCommunication => (
                "Communication is not hidden behind compute",
                "Start it earlier on a stream of its own, or send less. A collective also waits for the slowest \
                 rank: look at the rank that spends least time in it.",
            ),
            Self::DelayedStart => (
                "Queued work is held back by something that the trace does not show",
                "Look for another process on this GPU, a stream that waits for another GPU or a host function, or \
                 kernels that load at their first launch. A trace from which work was cut looks the same.",
            ),
            Self::SlowSteps => (
                "Some steps are much slower than the rest",
                "Look for what only those steps do: a checkpoint, logging, garbage collection, recompiling or a \
                 larger input. --from and --to narrow the report to one of them.",
            ),
        }
    }
}

/// A finding that may yet be too small to mention.
struct Draft {
    kind: FindingKind,
    ns: u64,
    evidence: Vec<String>,
    responsible: Option<String>,
    seen: Span,
}

pub struct Diagnosis<'a> {
    pub summary: &'a Summary,
    pub devices: &'a BTreeMap<Device, (Usage, Causes)>,
    pub host: &'a Host,
    pub habits: &'a Habits,
}

impl Diagnosis<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let mut found = Vec::new();
        let mut weigh = |draft: Draft, device, out_of_ns: u64| {
            let (Draft { kind, evidence, responsible, seen, .. }, at_stake_ns) = (&draft, draft.ns.min(out_of_ns));
            if at_stake_ns >= MIN_AT_STAKE_NS.max(out_of_ns / 100 * kind.least_percent()) {
                let (title, advice) = (kind.words().0.into(), kind.words().1.into());
                let (kind, evidence, responsible, seen) = (*kind, evidence.clone(), responsible.clone(), *seen);
                found.push(Finding {
                    kind,
                    title,
                    at_stake_ns,
                    out_of_ns,
                    evidence,
                    responsible,
                    advice,
                    device,
                    seen,
                });
            }
        };
        for row in self.summary.working_devices() {
            let (usage, causes) = &self.devices[&row.device];
            if causes.operations >= MIN_OPERATIONS {
                self.on_device(causes).into_iter().for_each(|draft| weigh(draft, Some(row.device), usage.span_ns()));
            }
        }
        if self.devices.is_empty() {
            self.on_host().for_each(|draft| weigh(draft, None, self.summary.recorded_ns().unwrap_or(0)));
        }
        let paces = paces(&self.summary.steps);
        if let Some(draft) = self.slow_steps(&paces) {
            weigh(draft, None, paces.iter().map(Span::duration_ns).sum());
        }
        found.sort_by_key(|finding| (Reverse(finding.at_stake_ns), finding.kind));
        one_of_each_kind(found)
    }

    fn on_device(&self, causes: &Causes) -> Vec<Draft> {
        let gaps = |blame: &Blame| {
            let longest = time(blame.worst.duration_ns());
            format!("{} over {}, the longest of {longest}", time(blame.ns), counted(blame.count, "gap", "gaps"))
        };
        let Causes { input, host_work, waits, allocations, delays, communication, pageable, .. } = causes;
        let fetching = format!("It idled while the host fetched input: {}.", gaps(input));
        let working = format!("It idled before the host asked for more: {}.", gaps(host_work));
        let waiting = format!(
            "It ran dry {} after a call had blocked, and idled for {} in which the host could have been ahead.",
            counted(waits.count, "time", "times"),
            time(waits.ns)
        );
        let delayed = format!("Nothing ran although the call had been made: {}.", gaps(delays));
        let mut drafts = vec![
            self.blamed(FindingKind::DataLoading, input, fetching),
            self.blamed(FindingKind::HostWork, host_work, working),
            self.blamed(FindingKind::Synchronization, waits, waiting),
            self.blamed(FindingKind::DelayedStart, delays, delayed),
            self.launch_bound(causes),
        ];
        if host_work.places.get(&Place::default()).is_some_and(|&ns| ns > host_work.ns / 2) {
            drafts[1]
                .evidence
                .push("For most of it, no range says what the host was doing. An NVTX range would.".into());
        }
        if self.habits.allocation_rounds >= MIN_ALLOCATION_ROUNDS {
            let idled = format!("{} The GPU idled for {} because of them.", self.churn(), time(allocations.ns));
            drafts.push(self.blamed(FindingKind::AllocationChurn, allocations, idled));
        }
        // A program that only moves data, such as a benchmark of a link, has nothing to hide it behind.
        if causes.compute_ns() > 0 {
            drafts.push(self.communication(communication));
        }
        drafts.push(self.pageable(pageable));
        drafts
    }

    fn name(&self, name: NameId) -> &str {
        self.summary.process.names.get(name)
    }

    fn describe(&self, place: Place) -> String {
        place.names().rev().map(|name| names::range(self.name(name))).collect::<Vec<_>>().join(" in ")
    }

    /// Places are taken together by their outermost name, and each such group is told by its largest member.
    fn blamed(&self, kind: FindingKind, blame: &Blame, evidence: String) -> Draft {
        let mut groups = BTreeMap::<NameId, (u64, (u64, Place))>::new();
        for (&place, &ns) in &blame.places {
            if let Some(outermost) = place.names().next() {
                let group = groups.entry(outermost).or_default();
                *group = (group.0 + ns, group.1.max((ns, place)));
            }
        }
        let mut groups: Vec<_> = groups.into_iter().filter(|(_, (ns, _))| *ns >= blame.ns / 10).collect();
        groups.sort_by_key(|(_, (ns, _))| Reverse(*ns));
        let part = |&(name, (ns, (largest_ns, largest))): &(NameId, (u64, (u64, Place)))| {
            let place = if largest_ns >= ns / 2 { self.describe(largest) } else { names::range(self.name(name)) };
            format!("{} of that is due to {place}.", percent(ns, blame.ns))
        };
        let evidence = [evidence].into_iter().chain(groups.iter().take(3).map(part)).collect();
        let responsible = groups.first().map(|it| self.name(it.0).into());
        Draft { kind, ns: blame.ns, evidence, responsible, seen: blame.worst }
    }

    fn launch_bound(&self, causes: &Causes) -> Draft {
        let all = causes.launch_bound;
        let each = |ns: u64| time(ns / all.operations.max(1));
        let evidence = format!(
            "{} of its {} operations ran for {} on average, after a gap of {}.",
            count(all.operations),
            count(causes.operations),
            each(all.busy_ns),
            each(all.idle_ns)
        );
        let in_operators_ns = causes.launches.ns - all.idle_ns;
        let others = format!(
            "Between larger ones it idled for {} while operators prepared their launches.",
            time(in_operators_ns)
        );
        let parts = [(all.idle_ns, evidence), (in_operators_ns, others)].into_iter().filter(|part| part.0 > 0);
        let evidence = parts.map(|part| part.1).collect::<Vec<_>>().join(" ");
        let mut draft = self.blamed(FindingKind::LaunchBound, &causes.launches, evidence);
        let small = |ns: u64| ns <= (all.busy_ns + all.idle_ns) / all.operations.max(1);
        let kernels = self.summary.kernels.iter().filter(|row| row.spread.median_ns.is_some_and(small));
        if let Some(row) = kernels.min_by_key(|row| Reverse(row.ran.count)) {
            let times = counted(row.ran.count, "time", "times");
            draft.evidence.push(format!("The commonest small kernel, run {times}, is {}.", names::kernel(&row.name)));
            draft.responsible.get_or_insert_with(|| row.name.clone());
        }
        if self.host.has_python_calls {
            draft.evidence.push("The profiler was recording Python calls, which makes these gaps longer.".into());
        }
        Draft { seen: if all.operations > 0 { causes.worst_run.span } else { draft.seen }, ..draft }
    }

    fn asker(&self, hideable: &Hideable) -> Place {
        self.host.place_at(hideable.asked.0, hideable.asked.1)
    }

    fn communication(&self, hideable: &Hideable) -> Draft {
        let mut evidence = vec![format!(
            "{} took {}, and for {} of that no other kernel ran.",
            counted(hideable.count, "transfer between GPUs", "transfers between GPUs"),
            time(hideable.total_ns()),
            percent(hideable.exposed_ns, hideable.total_ns())
        )];
        let place = Place { call: NameId::NONE, ..self.asker(hideable) };
        let longest = time(hideable.longest.duration_ns());
        evidence.extend(
            place.names().next().map(|_| format!("The longest, {longest}, came from {}.", self.describe(place))),
        );
        let kernel = self.summary.kernels.iter().find(|row| meaning::communicates(&row.name));
        let responsible = kernel.map(|row| &*row.name).or(self.asker(hideable).names().next().map(|it| self.name(it)));
        let (kind, responsible) = (FindingKind::ExposedCommunication, responsible.map(String::from));
        Draft { kind, ns: hideable.exposed_ns, evidence, responsible, seen: hideable.longest }
    }

    fn pageable(&self, hideable: &Hideable) -> Draft {
        let (moved, ns) = (self.summary.pageable_bytes, hideable.total_ns());
        let mut evidence = vec![format!(
            "{} moved {} in {}, which is {}, and held up the GPU for {}.",
            counted(hideable.count, "pageable copy", "pageable copies"),
            bytes(moved),
            time(ns),
            rate(moved, ns),
            time(hideable.exposed_ns)
        )];
        let place = self.asker(hideable);
        evidence.extend(place.names().next().map(|_| format!("The longest is {}.", self.describe(place))));
        let responsible = place.names().next().map(|name| self.name(name).into());
        Draft {
            kind: FindingKind::PageableCopies,
            ns: hideable.exposed_ns,
            evidence,
            responsible,
            seen: hideable.longest,
        }
    }

    fn churn(&self) -> String {
        let Habits { allocations, allocation_rounds, .. } = self.habits;
        format!(
            "The program freed and allocated again {}, in {} that took {}.",
            counted(*allocation_rounds, "time", "times"),
            counted(allocations.calls, "call", "calls"),
            time(allocations.host_ns)
        )
    }

    /// Without device times, what is at stake is the host's time in the calls.
    fn on_host(&self) -> impl Iterator<Item = Draft> {
        let Habits { allocations, allocation_rounds, pageable_uploads: uploads, .. } = self.habits;
        let uploading = format!(
            "{} moved {} and held the host for {}, which is {}.",
            counted(uploads.calls, "pageable upload", "pageable uploads"),
            bytes(uploads.bytes),
            time(uploads.host_ns),
            rate(uploads.bytes, uploads.host_ns)
        );
        let habits = [
            (*allocation_rounds >= MIN_ALLOCATION_ROUNDS, FindingKind::AllocationChurn, allocations, self.churn()),
            (uploads.calls > 0, FindingKind::PageableCopies, uploads, uploading),
        ];
        habits.into_iter().filter(|habit| habit.0).map(|(_, kind, habit, evidence)| {
            let (thread, seen, call) = habit.longest;
            let place = Place { call, ..self.host.place(thread, seen) };
            let caveat = "Without device times, it is unknown how much of that the GPU spent working.";
            let evidence = vec![evidence, format!("The longest is {}.", self.describe(place)), caveat.into()];
            let responsible = place.names().next().map(|name| self.name(name).into());
            Draft { kind, ns: habit.host_ns, evidence, responsible, seen }
        })
    }

    /// A step is slow if it takes half as long again as the median, and lies far outside the steps' usual scatter.
    fn slow_steps(&self, paces: &[Span]) -> Option<Draft> {
        let steps: Vec<(&StepRow, Span)> = self.summary.steps.iter().zip(paces.iter().copied()).skip(1).collect();
        let usual_ns = median(steps.iter().map(|step| step.1.duration_ns())).filter(|_| paces.len() >= MIN_STEPS)?;
        let scatter_ns = median(steps.iter().map(|step| step.1.duration_ns().abs_diff(usual_ns)))?;
        let limit_ns = usual_ns.saturating_add((usual_ns / 2).max(scatter_ns.saturating_mul(8)));
        // Without device times, a step that waits may only be catching up with the work of earlier ones.
        let waits =
            |step: &StepRow| self.devices.is_empty() && self.host.place(step.thread, step.host).call != NameId::NONE;
        let slow: Vec<_> = steps.iter().filter(|(step, pace)| pace.duration_ns() > limit_ns && !waits(step)).collect();
        let &&(worst, seen) = slow.iter().max_by_key(|step| step.1.duration_ns())?;
        let number = self.summary.steps.partition_point(|step| step.host.begin <= worst.host.begin);
        let mut evidence = vec![format!(
            "{} of {} steps took far longer than the median of {}. The slowest, number {number}, took {}.",
            count(slow.len() as u64),
            count(paces.len() as u64),
            time(usual_ns),
            time(seen.duration_ns())
        )];
        let usual =
            |part: fn(&StepRow) -> Option<u64>| Some((part(worst)?, median(steps.iter().filter_map(|it| part(it.0)))?));
        if let (Some(work), Some(idle)) = (usual(|step| step.device_ns), usual(|step| step.idle_ns)) {
            let [work, idle] = [work, idle].map(|(this, usual)| format!("{} (usually {})", time(this), time(usual)));
            evidence.push(format!("In it the GPU worked for {work} and idled for {idle}."));
        }
        // A host that ran ahead had left the step before the device was slow in it.
        let in_step = seen.overlap_ns(worst.host) > seen.duration_ns() / 2;
        let place = if in_step { self.host.place(worst.thread, seen) } else { Place::default() };
        let inner = place.names().map(|name| self.name(name)).find(|&name| name != worst.name);
        evidence.extend(inner.map(|name| format!("The host spent most of it in {}.", names::range(name))));
        let (ns, responsible) =
            (slow.iter().map(|it| it.1.duration_ns() - usual_ns).sum(), inner.unwrap_or(&worst.name));
        Some(Draft { kind: FindingKind::SlowSteps, ns, evidence, responsible: Some(responsible.into()), seen })
    }
}

/// Devices of one process mostly suffer alike, so the worst speaks for the others.
fn one_of_each_kind(ranked: Vec<Finding>) -> Vec<Finding> {
    let mut kept = Vec::<(Finding, Vec<String>)>::new();
    for finding in ranked {
        match (kept.iter_mut().find(|first| first.0.kind == finding.kind), finding.device) {
            (Some(first), Some(device)) => first.1.push(format!("GPU {} ({})", device.0, time(finding.at_stake_ns))),
            _ => kept.push((finding, Vec::new())),
        }
    }
    let joined = |(mut finding, others): (Finding, Vec<String>)| {
        finding.evidence.extend((!others.is_empty()).then(|| format!("The same holds for {}.", others.join(", "))));
        finding
    };
    kept.into_iter().map(joined).collect()
}
