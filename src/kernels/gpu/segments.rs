//! Turns the rows that a gather took into lists for its backward pass, which then needs no atomics.

/// One thread sums a segment's members in turn, so a longer list is summed in stages.
const MAX_MEMBERS: usize = 64;

/// Sum `n` is of the rows `members[starts[n]..starts[n + 1]]` of the stage before.
pub struct Segments {
    pub starts: Vec<u32>,
    pub members: Vec<u32>,
}

impl Segments {
    /// The stages that add each row `n` to the sum `targets[n]`, which must be under `count`.
    pub fn stages(targets: &[u32], count: usize) -> Vec<Self> {
        let mut stages = Vec::new();
        let mut last = Self::grouping(targets, count);
        while last.starts.windows(2).any(|ends| (ends[1] - ends[0]) as usize > MAX_MEMBERS) {
            let (pieces, of_pieces) = last.split();
            stages.push(pieces);
            last = of_pieces;
        }
        stages.push(last);
        stages
    }

    /// A counting sort.
    fn grouping(targets: &[u32], count: usize) -> Self {
        let mut starts = vec![0; count + 1];
        for &target in targets {
            starts[target as usize + 1] += 1;
        }
        for index in 0..count {
            starts[index + 1] += starts[index];
        }
        let mut free = starts.clone();
        let mut members = vec![0; targets.len()];
        for (row, &target) in (0..).zip(targets) {
            members[free[target as usize] as usize] = row;
            free[target as usize] += 1;
        }
        Self { starts, members }
    }

    /// Short pieces of the segments, and the segments of those pieces.
    fn split(self) -> (Self, Self) {
        let mut piece_starts = Vec::new();
        let mut starts = vec![0];
        for ends in self.starts.windows(2) {
            piece_starts.extend((ends[0]..ends[1]).step_by(MAX_MEMBERS));
            starts.push(piece_starts.len() as u32);
        }
        let members = (0..piece_starts.len() as u32).collect();
        piece_starts.push(self.members.len() as u32);
        (Self { starts: piece_starts, members: self.members }, Self { starts, members })
    }
}
