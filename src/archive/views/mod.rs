//! DuckDB views of the archive as it is now. They name its files, since a wildcard cannot be right during a compaction.

use std::fmt::Write;

use anyhow::Result;
use arrow_schema::DataType;

use super::{Archive, PickedIds, tables};

/// Which answers `current_entities` applies.
pub struct AnswerRules {
    /// How many users must agree.
    pub least_users: usize,
    pub set_aside: Vec<String>,
    /// An answer with one of these counts only if some entity has it.
    pub unlisted_ids: PickedIds,
}

impl Archive {
    pub fn views(&self, rules: &AnswerRules) -> Result<String> {
        let mut sql = String::new();
        for table in tables::ALL {
            let addresses: Vec<_> =
                self.stable_files(table)?.iter().map(|key| self.store.address(key)).collect::<Result<_>>()?;
            // Every column is there, even if all the files are older than it.
            let mut query = without_rows(table);
            if !addresses.is_empty() {
                write!(query, "\nUNION ALL BY NAME {}", from_files(&addresses))?;
            }
            writeln!(sql, "CREATE OR REPLACE VIEW {table} AS {query};")?;
        }
        sql += include_str!("current_messages.sql");
        // In hexadecimal, so that no name can mean anything to a shell that reads this.
        let encoded =
            |user: &String| format!("'{}'", String::from_iter(user.bytes().map(|byte| format!("{byte:02X}"))));
        let set_aside = Vec::from_iter(rules.set_aside.iter().map(encoded)).join(", ");
        let current = include_str!("current_entities.sql").replace("$least_users", &rules.least_users.to_string());
        let unlisted = rules.unlisted_ids.iter().map(|(r#type, id)| encoded(&format!("{type}\t{id}")));
        let current = current.replace("$unlisted_ids", &Vec::from_iter(unlisted).join(", "));
        Ok(sql + &current.replace("$set_aside", &set_aside))
    }
}

fn from_files(addresses: &[String]) -> String {
    // DuckDB takes even a listed name for a pattern.
    let literal = |address: &String| {
        format!("'{}'", address.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]").replace('\'', "''"))
    };
    let files = Vec::from_iter(addresses.iter().map(literal)).join(",\n  ");
    format!("FROM read_parquet([\n  {files}\n], hive_partitioning = true, union_by_name = true)")
}

fn without_rows(table: &str) -> String {
    let column = |(name, kind): (&str, DataType)| format!("NULL::{} AS \"{name}\", ", sql_type(&kind));
    format!(
        "SELECT {}NULL::DATE AS date WHERE false",
        String::from_iter(tables::columns_of(table).into_iter().map(column))
    )
}

fn sql_type(kind: &DataType) -> String {
    match kind {
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int32 => "INTEGER".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Timestamp(..) => "TIMESTAMPTZ".into(),
        DataType::List(item) => format!("{}[]", sql_type(item.data_type())),
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| format!("\"{}\" {}", field.name(), sql_type(field.data_type())));
            format!("STRUCT({})", Vec::from_iter(fields).join(", "))
        }
        _ => "VARCHAR".into(),
    }
}
