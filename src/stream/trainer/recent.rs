//! The latest results, within a limit on memory.

use std::collections::{HashMap, VecDeque};

use crate::archive::Shown;

pub struct Recent {
    limit: usize,
    bytes: usize,
    by_id: HashMap<String, Shown>,
    order: VecDeque<String>,
}

impl Recent {
    pub fn new(limit: usize) -> Self {
        Self { limit, bytes: 0, by_id: HashMap::new(), order: VecDeque::new() }
    }

    pub fn get(&self, id: &str) -> Option<&Shown> {
        self.by_id.get(id)
    }

    pub fn insert(&mut self, id: String, mut shown: Shown) {
        match self.by_id.remove(&id) {
            // Under `at_least_once` a repeat may come from a newer model, and people may have seen either.
            Some(earlier) => {
                self.bytes -= size(&id, &earlier);
                shown.lists.retain(|list| !earlier.lists.contains(list));
                shown.lists.extend(earlier.lists);
            }
            None => self.order.push_back(id.clone()),
        }
        self.bytes += size(&id, &shown);
        self.by_id.insert(id, shown);
        while self.bytes > self.limit
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.by_id.remove(&oldest).map_or(0, |shown| size(&oldest, &shown));
        }
    }
}

fn size(id: &str, shown: &Shown) -> usize {
    let string = |text: &str| size_of::<String>() + text.len();
    let lists = shown.lists.iter().map(|list| {
        size_of_val(list) + list.entity_id.len() + list.types.iter().map(|name| string(name)).sum::<usize>()
    });
    2 * string(id) + size_of_val(shown) + shown.text.as_ref().map_or(0, String::len) + lists.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::fixtures::result;

    #[test]
    fn forgets_the_oldest_and_counts_a_repeat_once() {
        let mut recent = Recent::new(3 * size(&result(0).id, &result(0).into()));
        for offset in [0, 1, 2, 3, 3, 3] {
            recent.insert(result(offset).id, result(offset).into());
        }
        assert_eq!([0, 1, 2, 3].map(|offset| recent.get(&result(offset).id).is_some()), [false, true, true, true]);
    }
}
