//! The ids that answers name. The archive has those too that the trainer refused as unknown.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::archive::scan::{self, Scan, string};
use crate::archive::{Archive, Days, tables};
use crate::kb::KnowledgeBase;

/// Types and ids.
pub type PickedIds = BTreeSet<(String, String)>;

impl Archive {
    /// Those that `kb` lacks. It is loaded only if any id was picked.
    pub fn unlisted_picks(&self, kb: impl FnOnce() -> KnowledgeBase) -> Result<PickedIds> {
        let mut picked = PickedIds::new();
        self.visit_ids(tables::FEEDBACK, |r#type, id| _ = picked.insert((r#type.into(), id.into())))?;
        if !picked.is_empty() {
            let kb = kb();
            picked.retain(|(r#type, id)| kb.linker().name_of(r#type, id).is_none());
        }
        Ok(picked)
    }

    /// Those of them that no entity has either, as it may from the kb topic or an earlier list.
    pub fn unknown_picks(&self, kb: impl FnOnce() -> KnowledgeBase) -> Result<PickedIds> {
        let mut picked = self.unlisted_picks(kb)?;
        if !picked.is_empty() {
            self.visit_ids(tables::ENTITIES, |r#type, id| _ = picked.remove(&(r#type.into(), id.into())))?;
        }
        Ok(picked)
    }

    fn visit_ids(&self, table: &str, mut visit: impl FnMut(&str, &str)) -> Result<()> {
        for date in self.days(table, Days::default())? {
            self.scan_all(Scan { table, date, columns: &["type", "kb_id"], wanted: &|_| true }, |batch| {
                for row in 0..batch.num_rows() {
                    let id = scan::newer_string(batch, "kb_id", row)?.filter(|id| !id.is_empty());
                    string(batch, "type", row)?.zip(id).into_iter().for_each(|(r#type, id)| visit(r#type, id));
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
