//! The memory report for people: the answer first, and then the few largest holders.

use std::io::{self, Write};

use super::{level, ranges};
use crate::analysis::memory::{Holding, Level, Memory, Moment, Owner, Place, Pool};
use crate::analysis::names::{self, inert};
use crate::analysis::units::{bytes, counted, share, time};
use crate::analysis::window::Trimmed;
use crate::cli::report;
use crate::event::StackId;

const HOLDERS: usize = 5;
const FRAMES: usize = 4;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Where names start in a row of holders.
const INDENT: usize = 32;

pub fn write(out: &mut dyn Write, processes: &[Memory], warnings: &[String]) -> io::Result<()> {
    warnings.iter().try_for_each(|warning| writeln!(out, "Warning: {}", inert(warning)))?;
    for (index, memory) in processes.iter().enumerate() {
        let process = &memory.process;
        writeln!(out, "{}{}", if index > 0 { "\n" } else { "" }, report::title(process))?;
        if process.dropped > 0 {
            let dropped = counted(process.dropped, "event was", "events were");
            writeln!(out, "  Warning: {dropped} dropped, so a holder may be missing, or shown after its free")?;
        }
        process.warnings.iter().try_for_each(|warning| writeln!(out, "  Warning: {}", inert(warning)))?;
        if let Some(trimmed) = Trimmed::of(process) {
            writeln!(out, "  This is {}, with the earlier allocations that were still live.", trimmed.extent())?;
        }
        if memory.pools.is_empty() {
            writeln!(out, "  The trace has no allocations. PyTorch's profiler records them with profile_memory=True.")?;
        }
        for pools in memory.pools.chunk_by(|one, other| one.device == other.device) {
            Page { out, memory }.device(pools)?;
        }
    }
    Ok(())
}

struct Page<'a> {
    out: &'a mut dyn Write,
    memory: &'a Memory,
}

impl Page<'_> {
    fn device(&mut self, pools: &[Pool]) -> io::Result<()> {
        let info = pools[0].device.and_then(|device| self.memory.process.devices.get(&device));
        let mut title = pools[0].device.map_or("Pinned host memory".into(), |device| format!("GPU {}", device.0));
        title.extend(info.filter(|it| !it.name.is_empty()).map(|it| format!(": {}", names::fitted(&it.name, 64))));
        title.extend(info.filter(|it| it.memory_bytes > 0).map(|it| format!(", {}", bytes(it.memory_bytes))));
        writeln!(self.out, "\n{title}")?;
        self.answer(&pools[0])?;
        let most = pools.iter().map(|pool| pool.peak.total).max().unwrap_or(0).max(1);
        let window = self.memory.process.window.as_ref().zip(pools[0].device);
        let peak = window.and_then(|(window, device)| window.whole_run.peaks.get(&device));
        if let Some(&peak) = peak.filter(|&&peak| peak > most) {
            writeln!(self.out, "  The whole run had a higher peak, of {} reserved.", bytes(peak))?;
        }
        for pool in pools {
            let bar = |&bytes: &u64| BARS[(u128::from(bytes.min(most)) * 8).div_ceil(most.into()) as usize];
            let chart: String = pool.chart.iter().map(bar).collect();
            writeln!(self.out, "  {:<10}│{chart}│ peak {}", level(pool.level), bytes(pool.peak.total))?;
        }
        writeln!(self.out, "  {:<10} 0{:>59}", "", time(self.memory.span.1.since(self.memory.span.0)))?;
        pools.iter().try_for_each(|pool| self.pool(pool))
    }

    fn answer(&mut self, pool: &Pool) -> io::Result<()> {
        let moment = pool.failure.as_ref().map_or(&pool.peak, |failure| &failure.moment);
        if let Some(failure) = &pool.failure {
            let earlier = if failure.count > 1 { format!(" ({} failed in all)", failure.count) } else { String::new() };
            writeln!(
                self.out,
                "  Out of memory at {}{earlier}: {} asked for {}.",
                self.at(moment),
                self.who(failure.by),
                bytes(failure.asked)
            )?;
        }
        let (by_stack, by_range) = (moment.by_stack(), moment.by_range());
        if let Some(top) =
            by_stack.first().into_iter().chain(by_range.first()).find(|top| top.owner != Owner::default())
        {
            let when = if pool.failure.is_some() { "Then" } else { "At the peak" };
            let (part, whole, level) = (share(top.bytes, moment.total), bytes(moment.total), level(pool.level));
            let of_rest = if moment.unexplained() > top.bytes { " of what the trace saw allocated" } else { "" };
            writeln!(
                self.out,
                "  {when}, {} held the most{of_rest}: {part} of the {whole} {level}.",
                self.who(top.owner)
            )?;
        }
        if let Some(growth) = pool.growth.first() {
            writeln!(
                self.out,
                "  What {} holds grows by {} {}.",
                self.who(growth.owner),
                bytes(growth.rate),
                period(pool)
            )?;
        }
        Ok(())
    }

    fn pool(&mut self, pool: &Pool) -> io::Result<()> {
        let failure = pool.failure.as_ref().map(|failure| ("at the failed allocation", &failure.moment));
        let mut shown: Vec<(&str, &Moment)> = Vec::new();
        for (title, moment) in failure.into_iter().chain([("at the peak", &pool.peak), ("at the end", &pool.end)]) {
            let what = if pool.level == Level::Allocated { "Allocated" } else { "Reserved" };
            write!(self.out, "\n  {what} {title} ({}): {}", self.at(moment), bytes(moment.total))?;
            match shown.iter().find(|(_, earlier)| earlier.holdings == moment.holdings && !moment.holdings.is_empty()) {
                Some((earlier, _)) => writeln!(self.out, ", held as {earlier}")?,
                None => self.moment(moment)?,
            }
            shown.push((title, moment));
        }
        if !pool.growth.is_empty() {
            writeln!(self.out, "\n  Growing {}", period(pool))?;
        }
        for growth in pool.growth.iter().take(HOLDERS) {
            self.row(format!("{:>10} {:>10} in all", bytes(growth.rate), bytes(growth.bytes)), growth.owner)?;
        }
        Ok(())
    }

    fn moment(&mut self, moment: &Moment) -> io::Result<()> {
        writeln!(self.out)?;
        let figures =
            |held: u64, count: String| format!("{:>10} {:>6} {count:>9}", bytes(held), share(held, moment.total));
        for (title, holdings) in [("stack", moment.by_stack()), ("range", moment.by_range())] {
            if holdings.iter().all(|holding| holding.owner == Owner::default()) {
                continue;
            }
            writeln!(self.out, "    {:>10} {:>6} {:>9}  by {title}", "bytes", "share", "count")?;
            for &Holding { owner, bytes, count } in holdings.iter().take(HOLDERS) {
                self.row(figures(bytes, count.to_string()), owner)?;
            }
            if let Some(rest @ [_, ..]) = holdings.get(HOLDERS..) {
                let (held, count) =
                    rest.iter().fold((0u64, 0), |sum, rest| (sum.0.saturating_add(rest.bytes), sum.1 + rest.count));
                writeln!(
                    self.out,
                    "    {}  {}",
                    figures(held, count.to_string()),
                    counted(rest.len() as u64, "other", "others")
                )?;
            }
        }
        match moment.unexplained() {
            0 => Ok(()),
            rest => {
                writeln!(self.out, "    {}  from allocations that are not in the trace", figures(rest, String::new()))
            }
        }
    }

    fn row(&mut self, figures: String, owner: Owner) -> io::Result<()> {
        let places = self.memory.stacks.get(&owner.stack).into_iter().flatten().take(FRAMES).map(place);
        let range = self
            .range(owner)
            .map(|range| if owner.stack == StackId::NONE { range } else { format!("in the range {range}") });
        let lines: Vec<_> = places.chain(range).collect();
        writeln!(self.out, "    {figures}  {}", lines.first().map_or("(none)", |line| line))?;
        lines.iter().skip(1).try_for_each(|line| writeln!(self.out, "{:INDENT$}   {line}", ""))
    }

    fn at(&self, moment: &Moment) -> String {
        time(moment.at.since(self.memory.span.0))
    }

    fn range(&self, owner: Owner) -> Option<String> {
        let parts: Vec<_> = ranges(self.memory, owner).into_iter().flatten().map(names::range).collect();
        (!parts.is_empty()).then(|| parts.join(" > "))
    }

    /// The function that allocated. If that is a helper with other callers, the caller that sets this stack apart too.
    fn who(&self, owner: Owner) -> String {
        let Some(places) = self.memory.stacks.get(&owner.stack) else {
            return self.range(owner).unwrap_or("unknown code".into());
        };
        let parts_at =
            |other: &Vec<Place>| places.iter().zip(other).position(|(ours, theirs)| ours.name() != theirs.name());
        let name = |index: usize| names::kernel(&places[index].name());
        match self.memory.stacks.values().filter_map(parts_at).filter(|&index| index > 0).min() {
            Some(index) => format!("{} (through {})", name(index), name(0)),
            None => name(0),
        }
    }
}

fn period(pool: &Pool) -> &'static str {
    if pool.has_steps { "with every step" } else { "every second" }
}

fn place(place: &Place) -> String {
    let source = place
        .source
        .as_ref()
        .map(|(file, line)| format!("  {}:{line}", inert(file.rsplit('/').next().unwrap_or(file))));
    names::kernel(&place.name()) + &source.unwrap_or_default()
}
