//! The latest results, within a limit on memory.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::records::Shown;

pub struct RecentResults {
    limit: usize,
    bytes: usize,
    by_id: HashMap<String, Shown>,
    /// With each one's partition and offset.
    order: VecDeque<(String, (i32, i64))>,
}

impl RecentResults {
    pub fn new(limit: usize) -> Self {
        Self { limit, bytes: 0, by_id: HashMap::new(), order: VecDeque::new() }
    }

    pub fn get(&self, id: &str) -> Option<&Shown> {
        self.by_id.get(id)
    }

    pub fn first_offsets(&self) -> BTreeMap<i32, i64> {
        let mut first = BTreeMap::new();
        for &(_, (partition, offset)) in &self.order {
            first.entry(partition).or_insert(offset);
        }
        first
    }

    pub fn insert(&mut self, id: String, mut shown: Shown, place: (i32, i64)) {
        match self.by_id.remove(&id) {
            // Under `at_least_once` a repeat may come from a newer model, and people may have seen either.
            Some(earlier) => {
                self.bytes -= size(&id, &earlier);
                shown.questions.retain(|new| earlier.questions.iter().all(|old| old.entity_id != new.entity_id));
                shown.questions.extend(earlier.questions);
            }
            None => self.order.push_back((id.clone(), place)),
        }
        self.bytes += size(&id, &shown);
        self.by_id.insert(id, shown);
        while self.bytes > self.limit
            && let Some((oldest, _)) = self.order.pop_front()
        {
            self.bytes -= self.by_id.remove(&oldest).map_or(0, |shown| size(&oldest, &shown));
        }
    }
}

fn size(id: &str, shown: &Shown) -> usize {
    let string = |text: &str| size_of::<String>() + text.len();
    let lists = shown.questions.iter().map(|question| {
        let types = question.ask.types.iter().map(|asked| size_of_val(asked) + asked.r#type.len());
        let guess = question.guess.as_ref().map_or(0, |guess| guess.r#type.len());
        size_of_val(question) + question.entity_id.len() + guess + types.sum::<usize>()
    });
    2 * string(id) + size_of_val(shown) + shown.text.as_ref().map_or(0, String::len) + lists.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::fixtures::result;

    #[test]
    fn forgets_the_oldest_and_counts_a_repeat_once() {
        let mut recent = RecentResults::new(3 * size(&result(0).id, &result(0).into()));
        for offset in [0, 1, 2, 3, 3, 3] {
            recent.insert(result(offset).id, result(offset).into(), (0, offset));
        }
        assert_eq!([0, 1, 2, 3].map(|offset| recent.get(&result(offset).id).is_some()), [false, true, true, true]);
        assert_eq!(recent.first_offsets(), [(0, 1)].into());
    }
}
