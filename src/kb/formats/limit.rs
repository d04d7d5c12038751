//! How large a list may be once it is unpacked, so that a small file cannot take all memory.

use anyhow::{Result, ensure};

const BASE_BYTES: usize = 200 << 20;
const TIMES_THE_FILE: usize = 20;

#[derive(Clone, Copy)]
pub struct SizeLimit(pub usize);

impl SizeLimit {
    pub fn of(file: &[u8]) -> Self {
        Self(BASE_BYTES + TIMES_THE_FILE * file.len())
    }

    pub fn check(self, bytes: usize) -> Result<()> {
        ensure!(
            bytes <= self.0,
            "the list unpacks to over {} MiB, and the limit is {} MiB plus {TIMES_THE_FILE} times its file; remove rows \
             that repeat, or save it as plain CSV",
            self.0 >> 20,
            BASE_BYTES >> 20
        );
        Ok(())
    }
}
