//! A pipeline's claim to a group, topics or a store, and who is a stranger to it. No I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub group: String,
    /// Names, patterns, and some topics that those matched. Empty if the process was not told.
    pub inputs: BTreeSet<String>,
    pub entities: String,
    /// All that the pipeline writes or follows, but for its inputs.
    pub topics: BTreeSet<String>,
    /// Whether it ends the earlier claims of strangers.
    pub takes_over: bool,
}

/// Where claims are recorded.
#[derive(Clone, Copy)]
pub enum Scope {
    /// With those of pipelines that have nothing in common.
    Cluster,
    Store,
}

impl Claim {
    /// A pipeline may add inputs, and rename either its group or its topics.
    fn is_of_the_same_pipeline(&self, other: &Self) -> bool {
        let shares_an_input =
            self.inputs.is_empty() || other.inputs.is_empty() || !self.inputs.is_disjoint(&other.inputs);
        shares_an_input && (self.group == other.group || self.entities == other.entities)
    }

    /// Those of `claims` that its own pipeline has made, and the others.
    pub fn split<'a>(&self, claims: &'a [Self]) -> (Vec<&'a Self>, Vec<&'a Self>) {
        let (mut own, mut others): (Vec<_>, Vec<_>) = claims.iter().partition(|one| self.is_of_the_same_pipeline(one));
        // Inputs change step by step. A claim without any would link every pipeline to every other.
        let mut next = 0;
        while let Some(&known) = own.get(next) {
            own.extend(others.extract_if(.., |one| !known.inputs.is_empty() && known.is_of_the_same_pipeline(one)));
            next += 1;
        }
        (own, others)
    }

    /// The other pipelines' claims that are in its way.
    pub fn strangers<'a>(&self, claims: &'a [Self], scope: Scope) -> Vec<&'a Self> {
        let (_, mut others) = self.split(claims);
        others.retain(|other| matches!(scope, Scope::Store) || self.shared_with(other).is_some());
        others
    }

    /// Something on the cluster that both use.
    pub fn shared_with(&self, other: &Self) -> Option<String> {
        let topic = self.topics.intersection(&other.topics).next().map(|topic| format!("the topic {topic}"));
        topic.or_else(|| (self.group == other.group).then(|| format!("the group {}", self.group)))
    }

    /// Whether recording it would add nothing.
    pub fn is_among(&self, claims: &[Self]) -> bool {
        claims
            .iter()
            .any(|one| (&one.group, &one.topics) == (&self.group, &self.topics) && self.inputs.is_subset(&one.inputs))
    }
}

/// Those that hold, of claims in the order of their writing. Of two strangers who raced, the first wins.
pub fn standing(written: impl IntoIterator<Item = Claim>, scope: Scope) -> Vec<Claim> {
    let mut standing: Vec<Claim> = Vec::new();
    for claim in written {
        let strangers = Vec::from_iter(claim.strangers(&standing, scope).into_iter().cloned());
        if claim.takes_over || strangers.is_empty() {
            standing.retain(|one| !strangers.contains(one));
            standing.push(claim);
        }
    }
    standing
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the group, the inputs with commas between, and the topics, of which the first has the results.
    fn claim(words: &str) -> Claim {
        let [group, inputs, topics @ ..] = &Vec::from_iter(words.split(' '))[..] else { panic!("{words}") };
        Claim {
            group: group.to_string(),
            inputs: inputs.split(',').filter(|name| *name != "?").map(Into::into).collect(),
            entities: topics[0].into(),
            topics: topics.iter().map(|name| name.to_string()).collect(),
            takes_over: false,
        }
    }

    #[test]
    fn a_stranger_shares_something_and_is_not_the_same_pipeline() {
        for (earlier, new, on_the_cluster, in_a_store) in [
            (&["g news out kb"][..], "g hr out kb", true, true),
            (&["g news out kb"], "h hr other kb", true, true),
            (&["g news out kb"], "h news other kb", true, true),
            (&["g news out kb"], "g hr other names", true, true),
            (&["g news out kb"], "h hr other names", false, true),
            (&["g news out kb"], "g news,hr out kb", false, false),
            (&["g news out kb"], "h news out kb", false, false),
            (&["g news out kb"], "g news other kb", false, false),
            (&["g news out kb"], "g ? out kb", false, false),
            (&["g news out kb", "g news,hr out kb"], "g hr out kb", false, false),
            (&["g ? out kb", "g news out kb"], "g hr out kb", true, true),
        ] {
            let earlier = Vec::from_iter(earlier.iter().map(|words| claim(words)));
            let is_refused = |scope| !claim(new).strangers(&earlier, scope).is_empty();
            assert_eq!([Scope::Cluster, Scope::Store].map(is_refused), [on_the_cluster, in_a_store], "{new}");
        }
    }

    #[test]
    fn the_first_claim_stands_until_it_is_taken_over() {
        let [news, hr, apart] = ["g news out", "g hr out", "h posts other"].map(claim);
        let written = [news.clone(), apart.clone(), hr.clone()];
        assert_eq!(standing(written.clone(), Scope::Cluster), [news, apart.clone()]);
        let takeover = Claim { takes_over: true, ..hr };
        assert_eq!(standing(written.into_iter().chain([takeover.clone()]), Scope::Cluster), [apart, takeover]);
    }
}
