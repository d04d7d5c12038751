//! The flags that say how to read texts.

use crate::pipeline::InputOptions;
use crate::text::corpus::{Column, Format, ReadOptions};

#[derive(clap::Args)]
#[group(skip)]
pub struct TextFlags {
    /// How the texts are written [default: by the file's extension, or else by its first line]
    #[arg(long)]
    format: Option<Format>,
    /// The column or field that holds the text, or a JSON Pointer to it [default: input.text with --config, or else
    /// text]
    #[arg(long, value_name = "NAME")]
    text_column: Option<String>,
}

impl TextFlags {
    /// `input` is given only with `--config`, so that a stray variable changes nothing.
    pub fn options(&self, input: Option<&InputOptions>) -> ReadOptions {
        let mut options = input.map(InputOptions::for_files).unwrap_or_default();
        options.format = self.format;
        if let Some(name) = &self.text_column {
            options.text = Some(Column::new(name));
            options.texts_before.clear();
        }
        options
    }
}
