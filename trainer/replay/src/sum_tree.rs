//! A binary tree of sums, for drawing an index in proportion to its value.

#[derive(Debug)]
pub struct SumTree {
    /// Node `n` has the children `2n` and `2n + 1`. The leaves are the second half, and node 0 is unused.
    nodes: Vec<f64>,
}

impl SumTree {
    /// Returns a tree of zeros. Memory that is never written takes no room.
    pub fn new(leaves: usize) -> Self {
        Self { nodes: vec![0.; 2 * leaves.max(2)] }
    }

    pub fn leaves(&self) -> usize {
        self.nodes.len() / 2
    }

    pub fn total(&self) -> f64 {
        self.nodes[1]
    }

    pub fn get(&self, leaf: usize) -> f64 {
        self.nodes[self.leaves() + leaf]
    }

    pub fn set(&mut self, leaf: usize, value: f64) {
        let mut node = self.leaves() + leaf;
        self.nodes[node] = value;
        while node > 1 {
            node /= 2;
            // Each sum is computed afresh, so that rounding errors do not accumulate.
            self.nodes[node] = self.nodes[2 * node] + self.nodes[2 * node + 1];
        }
    }

    /// Lays the leaves end to end, and returns the one at `position`. That leaf is never zero unless all are.
    pub fn find(&self, position: f64) -> usize {
        let (mut position, mut node) = (position.max(0.), 1);
        while node < self.leaves() {
            node *= 2;
            if position >= self.nodes[node] && self.nodes[node + 1] > 0. {
                position -= self.nodes[node];
                node += 1;
            }
        }
        node - self.leaves()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_leaf_covers_its_value_and_rounding_never_selects_an_empty_one() {
        let values = [2., 0., 1., 4., 0., 3., 0.];
        let mut tree = SumTree::new(values.len());
        values.iter().enumerate().for_each(|(leaf, &value)| tree.set(leaf, value));
        let mut found = [0.; 7];
        (0..10).for_each(|position| found[tree.find(f64::from(position))] += 1.);
        assert_eq!((tree.total(), found), (10., values));
        assert!([-1., 10., 1e9].iter().all(|&position| values[tree.find(position)] > 0.));
    }
}
