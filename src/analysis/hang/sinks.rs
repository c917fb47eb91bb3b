//! Finds where the waiting ends: the groups of nodes that wait for nothing outside themselves.

/// The strongly connected components that no edge leaves, by Tarjan's method without recursion.
pub fn sinks(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    const NONE: usize = usize::MAX;
    let (mut order, mut lowest, mut component) =
        (vec![NONE; edges.len()], vec![0; edges.len()], vec![NONE; edges.len()]);
    let (mut open, mut found, mut count) = (Vec::new(), Vec::new(), 0);
    for first in 0..edges.len() {
        let mut path = if order[first] == NONE { vec![(first, 0)] } else { Vec::new() };
        while let Some((node, next)) = path.pop() {
            if next == 0 {
                (order[node], lowest[node], count) = (count, count, count + 1);
                open.push(node);
            }
            if let Some(&target) = edges[node].get(next) {
                path.push((node, next + 1));
                if order[target] == NONE {
                    path.push((target, 0));
                } else if component[target] == NONE {
                    lowest[node] = lowest[node].min(order[target]);
                }
                continue;
            }
            if let Some(&(parent, _)) = path.last() {
                lowest[parent] = lowest[parent].min(lowest[node]);
            }
            if lowest[node] == order[node] {
                let nodes = open.split_off(open.iter().rposition(|&other| other == node).unwrap_or(0));
                nodes.iter().for_each(|&one| component[one] = node);
                if nodes.iter().flat_map(|&one| &edges[one]).all(|&target| component[target] == node) {
                    found.push(nodes);
                }
            }
        }
    }
    found
}

/// Which nodes can be reached from `from`, themselves included.
pub fn reachable(edges: &[Vec<usize>], from: impl IntoIterator<Item = usize>) -> Vec<bool> {
    let (mut seen, mut next) = (vec![false; edges.len()], Vec::from_iter(from));
    while let Some(node) = next.pop() {
        if !std::mem::replace(&mut seen[node], true) {
            next.extend(&edges[node]);
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_in_a_sink_exactly_if_all_that_it_reaches_reach_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let size = random.usize(1..12);
            let edges: Vec<Vec<_>> =
                (0..size).map(|_| (0..random.usize(..3)).map(|_| random.usize(..size)).collect()).collect();
            let reach: Vec<_> = (0..size).map(|node| reachable(&edges, [node])).collect();
            let found = sinks(&edges);
            for (node, reaches) in reach.iter().enumerate() {
                let reached: Vec<_> = (0..size).filter(|&other| reaches[other]).collect();
                let expected = reached.iter().all(|&other| reach[other][node]).then_some(reached);
                let mut sink = found.iter().find(|sink| sink.contains(&node)).cloned();
                sink.iter_mut().for_each(|sink| sink.sort());
                assert_eq!(sink, expected, "{edges:?}");
            }
        }
    }
}
